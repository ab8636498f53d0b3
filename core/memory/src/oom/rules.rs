//! The phrases, in lower case. Each matches from the start of a word.

use super::OomClass::{self, Device, Host, Probable};

const ON_A_DEVICE: &[&str] = &[
    "cuda",
    "cublas",
    "cudnn",
    "cupy",
    "nccl",
    "triton",
    "tensorrt",
    "gpu",
    "vram",
    "hbm",
    "hip ",
    "hiperror",
    "hipmalloc",
    "rocm",
    "mps",
    "metal",
    "xpu",
    "npu",
    "mlu",
    "musa",
    "hpu",
    "tpu",
    "xla",
    "device",
    "rmm",
    "resource_exhausted",
    "tried to allocate",
];
const ON_THE_HOST: &[&str] = &[
    "killed process",
    "kill process",
    "java",
    "heap",
    "ray.",
    "host memory",
    "pinned",
    "cudahostalloc",
    "cudamallochost",
    "allocator cpu",
    "allocator mklcpu",
    "on cpu",
    "cgroup",
    "slurm",
    "srun:",
    "sqlite",
];

/// A class, a phrase, and words of which one must be near it. The first that holds decides, so
/// the particular come before the general.
pub(super) const RULES: &[(OomClass, &str, &[&str])] = &[
    // PyTorch, on each kind of device. Its advice goes on to mention the host.
    (Device, "out of memory. tried to allocate", &[]),
    (Device, "cuda out of memory", &[]),
    (Device, "mps backend out of memory", &[]),
    // A device's library, out of the host's memory.
    (Host, "host_allocation_failed", &[]),
    (Host, "out_of_host_memory", &[]),
    (Host, "out of host memory", &[]),
    (Host, "oom when allocating", &["allocator cpu", "allocator mklcpu", "allocator gpu_host"]),
    (Host, "out of memory", ON_THE_HOST),
    (Host, "outofmemoryerror", ON_THE_HOST),
    // CUDA, HIP and their libraries.
    (Device, "cuda_error_out_of_memory", &[]),
    (Device, "cudaerrormemoryallocation", &[]),
    (Device, "hiperroroutofmemory", &[]),
    (Device, "hiperrormemoryallocation", &[]),
    (Device, "_status_alloc_failed", &[]),
    (Device, "_status_allocation_failed", &[]),
    (Device, "cufft_alloc_failed", &[]),
    (Device, "device_allocation_failed", &[]),
    (Device, "miopenstatusallocfailed", &[]),
    (Device, "rocblas_status_memory_error", &[]),
    (Device, "failed to cuda calloc", &[]),
    (Device, "failed to cuda malloc", &[]),
    // Metal, oneAPI, Vulkan, OpenCL, Ascend and Gaudi.
    (Device, "kiogpucommandbuffercallbackerroroutofmemory", &[]),
    (Device, "out_of_device_memory", &[]),
    (Device, "out of device memory", &[]),
    (Device, "cl_mem_object_allocation_failure", &[]),
    (Device, "acl_error_rt_memory_allocation", &[]),
    (Device, "el0004", &["memory"]),
    (Device, "207001", &["aclrt", "rtmalloc", "npu"]),
    (Device, "pt_devmem", &["allocation failed"]),
    // XLA, TensorFlow, Paddle, CuPy and ONNX Runtime, whose arena doesn't say whose memory it is.
    (Device, "ran out of memory in memory space", &[]),
    (Device, "error allocating device buffer", &[]),
    (
        Device,
        "resource_exhausted",
        &["attempting to reserve", "attempting to allocate", "failed to allocate"],
    ),
    (Device, "resourceexhaustederror", &["failed to allocate memory"]),
    (Device, "oom when allocating", &[]),
    (Device, "out of memory allocating", &["allocated so far"]),
    (Device, "failed to allocate memory for requested buffer", &[]),
    (Device, "is smaller than requested bytes", &["available memory"]),
    (Device, "out of memory", ON_A_DEVICE),
    (Device, "out_of_memory", ON_A_DEVICE),
    (Device, "bad_alloc", &["cuda error", "rmm"]),
    (Device, "outofmemoryerror", &[]),
    // The CPU allocators, NumPy, C++, Rust, and the systems themselves.
    (Host, "defaultcpuallocator", &["can't allocate memory", "not enough memory"]),
    (Host, "fail to alloc memory of", &[]),
    (Host, "unable to allocate", &["for an array"]),
    (Host, "_arraymemoryerror", &[]),
    (Host, "memoryerror", &[]),
    (Host, "bad_alloc", &[]),
    (Host, "bad allocation", &[]),
    (Host, "memory allocation of", &["bytes failed"]),
    (Host, "cannot allocate memory", &[]),
    (Host, "paging file is too small", &[]),
    (Host, "not enough memory resources", &[]),
    (Host, "invoked oom-killer", &[]),
    (Host, "oom-kill", &["detected", "constraint="]),
    (Host, "oom_kill event", &[]),
    (Host, "oomkilled", &[]),
    // Each of these has other causes too.
    (
        Probable,
        "cudnn_status_not_supported. this error may appear if you passed in a non-contiguous",
        &[],
    ),
    (Probable, "unable to find a valid cudnn algorithm", &[]),
    (Probable, "cublas_status_not_initialized", &["cublascreate"]),
    (Probable, "invalid buffer size:", &["gb", "gib"]),
    (Probable, "hsa_status_error_out_of_resources", &[]),
    (Probable, "is killed by signal: killed", &[]),
    (Probable, "out of memory", &["error", "fatal", "fail", "abort"]),
];

/// Near any of these, a phrase means something else: a driver that can't start, a library that
/// can't be loaded, a warning, or a kernel's fixed share of memory.
pub(super) const EXCUSES: &[&str] = &[
    "cudagetdevicecount",
    "static tls",
    "this is not a failure",
    "out of shared memory",
    "out of resource: shared",
];

/// Whether the text around a phrase shows it to be advice, a denial, or a line of source code.
pub(super) fn is_mere_mention(before: &[u8], after: &[u8]) -> bool {
    const LEADS: [&str; 17] = [
        "if you",
        "if it ",
        "if the ",
        "if this",
        "in case",
        "avoid",
        "prevent",
        "may cause",
        "can cause",
        "could ",
        "might ",
        "risk of",
        "no ",
        "not a",
        "never ",
        "without ",
        "instead of",
    ];
    const CODE: [&str; 9] =
        ["except ", "if ", "elif ", "raise ", "assert ", "# ", "class ", "from ", "with pytest"];
    const SEQUELS: [&str; 8] =
        [" bounds", "-bounds", " range", ": false", "\": false", "=false", ": 0", "' has no"];
    // Only the phrase's own clause counts.
    let clause = before.rsplit(|byte| b":;,()]!".contains(byte)).next().unwrap_or_default();
    let stop = clause.windows(2).rposition(|pair| pair == b". ").unwrap_or(0);
    let clause = &clause[stop.max(clause.len().saturating_sub(48))..];
    LEADS.iter().any(|lead| super::contains(clause, lead))
        || CODE.iter().any(|keyword| before.trim_ascii_start().starts_with(keyword.as_bytes()))
        || SEQUELS.iter().any(|sequel| after.starts_with(sequel.as_bytes()))
}
