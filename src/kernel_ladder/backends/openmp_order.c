// Tells the thread sanitizer what gcc's OpenMP runtime orders. It cannot see the runtime's own waits.
// The linker's --wrap sends a kernel's calls here, and __real_NAME is the runtime's function.
#include <sanitizer/tsan_interface.h>
#include <stdbool.h>
#include <unistd.h>

#define QUIET __attribute__((no_sanitize_thread))
#ifdef __cplusplus
extern "C" {
#endif

typedef struct {
    void (*body)(void*);
    void* data;
    char joined;
    char barriers[2];  // used in turn, so that a fast thread's next arrival is not taken for this one
} Region;

typedef struct {
    Region* region;
    int barriers_passed, has_had_work;
} Thread;

static __thread Thread self;
static char critical, atomic;

void __real_GOMP_barrier(void);

QUIET static void run_region(void* shared) {
    const Thread outer = self, inner = {(Region*)shared, 0, 0};
    __tsan_acquire(shared);
    self = inner;
    __real_GOMP_barrier();  // Otherwise the first thread could do all the work before the others wake.
    inner.region->body(inner.region->data);
    self = outer;
    __tsan_release(&inner.region->joined);
}

// Every form takes at most six more whole numbers, which are passed on unread.
#define PARALLEL(name)                                                                                          \
    void __real_##name(void (*)(void*), void*, long, long, long, long, long, long);                             \
    QUIET void __wrap_##name(void (*body)(void*), void* data, long a, long b, long c, long d, long e, long f) { \
        Region region = {body, data, 0, {0, 0}};                                                                \
        __tsan_release(&region);                                                                                \
        __real_##name(run_region, &region, a, b, c, d, e, f);                                                   \
        __tsan_acquire(&region.joined);                                                                         \
    }

#define BARRIER(name)                                                                            \
    void __real_##name(void);                                                                    \
    QUIET void __wrap_##name(void) {                                                             \
        char* barrier = self.region ? &self.region->barriers[self.barriers_passed++ % 2] : NULL; \
        if (barrier) __tsan_release(barrier);                                                    \
        __real_##name();                                                                         \
        if (barrier) __tsan_acquire(barrier);                                                    \
    }

#define LOCK(take, give, lock)                       \
    void __real_##take(void*), __real_##give(void*); \
    QUIET void __wrap_##take(void* given) {          \
        __real_##take(given);                        \
        __tsan_acquire(lock);                        \
    }                                                \
    QUIET void __wrap_##give(void* given) {          \
        __tsan_release(lock);                        \
        __real_##give(given);                        \
    }

// A thread pauses on its first share of a loop, so that the others get some of a short one.
#define NEXT_SHARE(name)                                   \
    bool __real_##name(long*, long*);                      \
    QUIET bool __wrap_##name(long* first, long* end) {     \
        const bool has_work = __real_##name(first, end);   \
        if (has_work && !self.has_had_work++) usleep(500); \
        return has_work;                                   \
    }

PARALLEL(GOMP_parallel)
PARALLEL(GOMP_parallel_sections)
PARALLEL(GOMP_parallel_loop_dynamic)
PARALLEL(GOMP_parallel_loop_guided)
PARALLEL(GOMP_parallel_loop_nonmonotonic_dynamic)
PARALLEL(GOMP_parallel_loop_nonmonotonic_guided)
PARALLEL(GOMP_parallel_loop_maybe_nonmonotonic_runtime)
BARRIER(GOMP_barrier)
BARRIER(GOMP_loop_end)
BARRIER(GOMP_sections_end)
LOCK(GOMP_critical_start, GOMP_critical_end, &critical)
LOCK(GOMP_critical_name_start, GOMP_critical_name_end, given)
LOCK(GOMP_atomic_start, GOMP_atomic_end, &atomic)
LOCK(omp_set_lock, omp_unset_lock, given)
NEXT_SHARE(GOMP_loop_nonmonotonic_dynamic_next)
NEXT_SHARE(GOMP_loop_nonmonotonic_guided_next)

#ifdef __cplusplus
}
#endif
