import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import REPOSITORY


@pytest.fixture(scope="module")
def torch():
    return pytest.importorskip("torch", reason="PyTorch is not installed")


@pytest.fixture(scope="module")
def normalize(torch):
    from kernel_ladder.operators import normalize

    return normalize


def assert_normalized(output, pixels):
    assert (output.shape, str(output.dtype), output.device) == (pixels.shape, "torch.float32", pixels.device)
    assert ((output - (pixels.double() * 2 / 255 - 1).clamp(-1, 1)).abs() <= 2**-22).all()


def test_each_refusal_names_its_cause(torch, normalize):
    with pytest.raises(TypeError, match=r"uint8 or float32 pixels, not torch\.int64"):
        normalize(torch.zeros(4, dtype=torch.int64))
    with pytest.raises(ValueError, match=r"call \.contiguous"):
        normalize(torch.zeros(4, 6).t())
    with pytest.raises(ValueError, match="CUDA tensor, but this one is on cpu"):
        normalize(torch.zeros(4))


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_any_shape_and_offset(torch, normalize, dtype):
    low, high = (0, 256) if dtype == "uint8" else (-50, 305)
    pixels = torch.empty(5000, device="cuda").uniform_(low, high).to(getattr(torch, dtype))
    for view in (pixels, pixels[1:], pixels[4:1031], pixels[:0], pixels[7], pixels[:4704].view(6, 28, 28)):
        assert_normalized(torch.ops.kernel_ladder.normalize(view), view)


@pytest.mark.gpu
def test_allocates_only_its_result(torch, normalize):
    pixels = torch.zeros((1 << 16) + 1, dtype=torch.uint8, device="cuda")[1:]
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    normalize(pixels)
    assert torch.cuda.max_memory_allocated() - before == 4 << 16


@pytest.mark.gpu
def test_runs_on_the_current_stream(torch, normalize):
    """A graph records only what is launched on the stream that it captures."""
    pixels = torch.zeros(1000, device="cuda")
    normalize(pixels)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        output = normalize(pixels)
    pixels.uniform_(0, 255)
    graph.replay()
    assert_normalized(output, pixels)


@pytest.mark.gpu
def test_runs_in_a_thread_that_has_not_used_cuda(torch, normalize):
    pixels = torch.arange(256.0, device="cuda")
    with ThreadPoolExecutor(1) as pool:
        assert_normalized(pool.submit(normalize, pixels).result(), pixels)


@pytest.mark.gpu
def test_compiles_into_one_graph(torch, normalize):
    compiled = torch.compile(lambda pixels: normalize(pixels + 1), fullgraph=True, dynamic=True)
    for rows in (5, 9):
        pixels = torch.randint(255, (rows, 31), dtype=torch.uint8, device="cuda")
        assert_normalized(compiled(pixels), pixels + 1)
    torch.library.opcheck(normalize, (pixels,))


@pytest.mark.gpu
def test_the_example_learns(torch, tmp_path):
    script = REPOSITORY / "examples" / "train_with_operator.py"
    printed = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True, check=True).stdout
    accuracies = [float(number) for number in re.findall(r"([\d.]+)%", printed)]
    assert len(accuracies) == 3
    assert accuracies[0] < accuracies[2] > 85
