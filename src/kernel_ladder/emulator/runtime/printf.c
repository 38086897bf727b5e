// printf in a kernel, whose reads are checked like any other.
#include "state.h"

static u64 peek(Warp* warp, u32 lane, u64 address, u32 size) {
    Request request;
    u8 taint;
    locate_one(warp, &request, lane, GENERIC, address, size, size);
    return read_value(warp, &request, lane, 0, size, &taint);
}

enum { MAX_TEXT = 4096 };

static char* peek_text(Warp* warp, u32 lane, u64 address, char text[MAX_TEXT]) {
    int length = 0;
    while (length < MAX_TEXT - 1 && (text[length] = peek(warp, lane, address + length, 1))) ++length;
    text[length] = 0;
    return text;
}

// The values lie in a buffer, each aligned to its own size.
static void print(Warp* warp, u32 lane) {
    char format[MAX_TEXT], part[MAX_TEXT], text[MAX_TEXT];
    u64 next = input(warp, 1, lane);
    for (const char* rest = peek_text(warp, lane, input(warp, 0, lane), format); *rest; ++rest) {
        const int length = *rest == '%' ? 1 + strspn(rest + 1, "-+ #0123456789.hlz") : 0;
        const char letter = rest[length];
        if (!length || !letter || !strchr("cdiouxXpeEfFgGaAs", letter)) {
            putchar(*rest);
            rest += length == 1 && letter == '%';
            continue;
        }
        snprintf(part, sizeof part, "%.*s", length + 1, rest);
        rest += length;
        const u32 size = strpbrk(part, "lzpeEfFgGaAs") ? 8 : 4;
        next = (next + size - 1) / size * size + size;
        const u64 value = peek(warp, lane, next - size, size);
        if (letter == 's') {
            printf(part, peek_text(warp, lane, value, text));
        } else if (strchr("eEfFgGaA", letter)) {
            printf(part, from_f64(value));
        } else {
            printf(part, value);
        }
    }
}
