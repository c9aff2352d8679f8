"""Where do the time and the memory go?"""

from ...monitoring import catalogue as c
from .. import promql as q
from ..layout import Dashboard, Panel, age, gauge, latency, mean_time, rate, totals

_IN_SAMPLED_OPS = f"sum by (torch_op) ({q.value(c.TORCH_SAMPLED_OP_DURATION, '_sum')})"

# fmt: off
DASHBOARD = Dashboard("runtime", "Runtime", "Where the time and the memory go.", {
    "Ops": [
        Panel("Top ops by time", "The ten costliest ops; 100% is one thread that runs nothing else.", "percentunit",
              {"{{op}}": f"topk(10, {q.busy(c.OP_DURATION, 'op')} > 0)"}),
        Panel("Top ops by count", "The ten ops that run most often.", "ops",
              {"{{op}}": f"topk(10, {q.rate(c.OP_EXECUTIONS, 'op')} > 0)"}),
        Panel("Op latency", "How many ops a second fall in each band of kernel time.", "s",
              {"{{le}}": q.rate(c.OP_DURATION, "le", "_bucket")}, "heatmap"),
        Panel("Slowest ops", "The ten ops with the highest 99th percentile of kernel time.", "s",
              {"{{op}}": f"topk(10, {q.quantile(0.99, c.OP_DURATION, 'op')} > 0)"}),
    ],
    "Memory": [
        gauge("Live tensors", "Memory held by tensors and variables; a rising floor is a leak.", "bytes",
              c.TENSOR_LIVE, "instance, rank, device"),
        gauge("Peak", "Most memory that tensors have held at once, between scrapes too.", "bytes",
              c.TENSOR_PEAK, "instance, rank, device"),
    ],
    "The kernels' threads and allocator": [
        gauge("Allocator", "Memory in results and scratch, and memory that is cached for the next step.", "bytes",
              c.KERNEL_MEMORY, "instance, rank, use"),
        rate("Fresh memory", "Memory taken from the system; if it never falls to 0, steps outgrow the cache.",
             c.KERNEL_FRESH_MEMORY, "instance, rank", "Bps"),
        gauge("Threads", "Threads among which a large kernel shares its work.", "short",
              c.KERNEL_THREADS, "instance, rank"),
        rate("Stalls", "Long waits for a thread that had lost its core; other programs are using the cores.",
             c.KERNEL_STALLS, "instance, rank"),
    ],
    "Copies between devices": [
        rate("Copies", "Tensors copied each second; many mean that ops run apart from their inputs.",
             c.DEVICE_COPIES, "source, destination"),
        rate("Bytes copied", "Traffic between devices.", c.DEVICE_COPIED, "source, destination", "Bps"),
    ],
    "Tapes": [
        rate("Recorded ops", "Ops recorded by gradient tapes; a traced step records only while it is traced.",
             c.TAPE_RECORDED_OPS, "instance, rank"),
        latency("Backward pass", "Time of a tape's backward pass.", c.TAPE_BACKWARD_DURATION, "instance, rank"),
    ],
    "Executors": [
        gauge("Queue depth", "Ops queued or running in async executors.", "short",
              c.EXECUTOR_QUEUE_DEPTH, "instance, rank"),
        latency("Queue wait", "Time from an op's submission until its turn.", c.EXECUTOR_QUEUE_WAIT, "instance, rank"),
    ],
    "Traced functions": [
        totals("Traces", "Traces so far, by cause; a line that keeps climbing is a retrace storm.",
               c.FUNCTION_TRACES, "function, reason"),
        mean_time("Trace time", "Mean time to trace a function, without its passes.",
                  c.FUNCTION_TRACE_DURATION, "function"),
        rate("Calls", "Calls of each traced function, failed ones too.", c.FUNCTION_CALLS, "function"),
        latency("Call time", "Time of a call, without tracing and passes.", c.FUNCTION_CALL_DURATION, "function"),
    ],
    "Passes": [
        totals("Pass runs", "Runs of each optimization pass so far.", c.PASS_RUNS, "pass_name"),
        mean_time("Pass time", "Mean time of a run of each pass.", c.PASS_DURATION, "pass_name"),
        totals("Nodes removed", "Nodes by which each pass has made graphs smaller.", c.PASS_NODES_REMOVED, "pass_name"),
    ],
    "PyTorch and JAX": [
        Panel("PyTorch time by op", "Host time of the ten costliest ops in a mean sampled step; needs ops_every.", "s",
              {"{{torch_op}}": f"topk(10, {_IN_SAMPLED_OPS} / scalar(sum({q.value(c.TORCH_SAMPLED_STEPS)})))"}),
        totals("JAX compilations", "Compilations so far; a line that keeps climbing means that shapes keep changing.",
               c.JAX_COMPILATIONS, "function"),
        mean_time("JAX compile time", "Mean time of a compilation by XLA.", c.JAX_COMPILE_DURATION, "function"),
    ],
    "torch.compile": [
        Panel("Compilations", "Frames compiled so far; one that keeps being recompiled has inputs that keep changing.",
              "short", {"{{function}}": q.total(c.TORCH_COMPILATIONS, "function"),
                        "{{function}} recompiled": q.total(c.TORCH_RECOMPILATIONS, "function")}, if_empty="None"),
        mean_time("Compile time", "Mean time of a compilation, with tracing.", c.TORCH_COMPILE_DURATION, "function"),
        gauge("Watched", "Where this is not 1, compilations go uncounted.", "none",
              c.TORCH_WATCHING_COMPILATIONS, "instance, rank"),
    ],
    "JAX's compilations": [
        totals("JAX recompilations", "Further programs for a function that had one, as for a new shape.",
               c.JAX_RECOMPILATIONS, "function"),
        totals("JAX cache hits", "Programs that came from the cache on disk, and were not compiled.",
               c.JAX_CACHE_HITS, "function"),
        totals("JAX watches", "Compilations are counted only while more have been opened than closed.",
               c.JAX_WATCHES, "instance, rank, event"),
    ],
    "XLA devices": [
        totals("XLA compilations", "Ops and functions that were compiled, by cause. In a steady run these stop rising.",
               c.XLA_COMPILATIONS, "device, kind, reason"),
        rate("XLA compile time", "The share of one thread that goes to compiling.", c.XLA_COMPILE_TIME, "device, kind",
             "percentunit"),
        totals("XLA fallbacks", "Ops that ran on the CPU, and functions that ran op by op. The log says why.",
               c.XLA_FALLBACKS, "device, kind"),
        gauge("XLA memory", "The largest scratch of a compilation, and what the device's allocator reports.", "bytes",
              c.XLA_MEMORY, "instance, rank, device, use"),
    ],
    "Data sets": [
        rate("Elements", "Elements that each stage of a data set gives each second.", c.DATA_ELEMENTS, "stage"),
        Panel("Time by stage", "Each stage's own share of one thread, and the share for which loops wait.",
              "percentunit", {"{{stage}}": q.rate(c.DATA_STAGE_TIME, "stage"),
                              "{{instance}} {{rank}} waiting": q.rate(c.DATA_WAIT_TIME, "instance, rank")}),
        Panel("Prefetch buffers", "How full each was when asked; one that is empty has slow stages before it.",
              "percentunit", {"{{stage}}": f"{q.rate(c.DATA_PREFETCH_FILL, 'stage', '_sum')}"
                                           f" / {q.rate(c.DATA_PREFETCH_FILL, 'stage', '_count')}"}),
    ],
    "Files": [
        rate("File operations", "Operations each second, failed ones too.", c.FILE_OPERATIONS, "scheme, operation"),
        rate("File traffic", "Bytes read, cached ones too, and written.", c.FILE_BYTES, "scheme, direction", "Bps"),
        latency("File time", "Time of a file operation.", c.FILE_DURATION, "scheme, operation"),
        Panel("Block cache", "Blocks of remote files that reads found cached, and that they had to fetch.", "ops",
              {"{{scheme}} hits": q.rate(c.FILE_CACHE_HITS, "scheme"),
               "{{scheme}} misses": q.rate(c.FILE_CACHE_MISSES, "scheme")}),
        totals("Cache evictions", "Blocks dropped from the cache, by cause.", c.FILE_CACHE_EVICTIONS, "scheme, reason"),
    ],
    "Saved functions": [
        mean_time("Save and load time", "Mean time to save or load a function.", c.SAVED_MODEL_DURATION, "operation"),
        gauge("Saved size", "Size of the function last saved or loaded.", "bytes",
              c.SAVED_MODEL_SIZE, "instance, rank, operation"),
        age("Since the last save or load", "How old the function is that a process last wrote or read.",
            c.SAVED_MODEL_LAST_SUCCESS, "instance, rank, operation"),
    ],
})
