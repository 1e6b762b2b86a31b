"""Exports made up for the tests, in the tools' real layouts."""

import csv
import io
import sqlite3
from contextlib import contextmanager

from gpt2_prof.core import ModelConfig
from gpt2_prof.exports.files import open_file
from gpt2_prof.exports.summary import summarise
from gpt2_prof.toolchain.discovery import find_tool

SECRET = "planted-secret-value"
SCHEMA = """
CREATE TABLE StringIds (id INTEGER NOT NULL PRIMARY KEY, value TEXT NOT NULL);
CREATE TABLE CUPTI_ACTIVITY_KIND_KERNEL (start INTEGER, end INTEGER, deviceId, contextId, streamId,
    correlationId, globalPid, demangledName, shortName, registersPerThread, gridX, gridY, gridZ,
    blockX, blockY, blockZ, staticSharedMemory, dynamicSharedMemory, localMemoryPerThread);
CREATE TABLE CUPTI_ACTIVITY_KIND_MEMCPY (start INTEGER, end INTEGER, deviceId, correlationId, globalPid,
    bytes, copyKind);
CREATE TABLE CUPTI_ACTIVITY_KIND_RUNTIME (start INTEGER, end INTEGER, globalTid, correlationId, nameId);
CREATE TABLE NVTX_EVENTS (start INTEGER, end INTEGER, eventType, text, globalTid, textId);
CREATE TABLE TARGET_INFO_GPU (id, name, smCount, uuid, busLocation, cuDevice, computeMajor, computeMinor);
CREATE TABLE TARGET_INFO_SYSTEM_ENV (name, value);
CREATE TABLE META_DATA_CAPTURE (name, value);
"""


class TraceWriter:
    """Plays a program: each call takes 10 ns on the CPU, and the GPU works through its queue behind it."""

    def __init__(self, path):
        self.db = sqlite3.connect(path)
        self.db.executescript(SCHEMA)
        self.strings, self.correlations = {}, {}
        self.cpu = self.gpu = 0
        self.pid, self.tid, self.device = 7, 1, 0
        self.string(f"TOKEN={SECRET}")
        self.add("TARGET_INFO_SYSTEM_ENV", "DeviceEnvironment", f"USER=someone;TOKEN={SECRET}")
        self.add("TARGET_INFO_SYSTEM_ENV", "Hostname", "gpub042")
        self.add("META_DATA_CAPTURE", "PROCESS_0:ENVIRONMENT_VARIABLE", f"TOKEN={SECRET}")
        self.add(
            "TARGET_INFO_GPU",
            0,
            "Test GPU",
            84,
            "0badc0de-1111-2222-3333-444444444444",
            "0000:07:00.0",
            0,
            8,
            6,
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.db.commit()
        self.db.close()

    def add(self, table, *row):
        self.db.execute(f"INSERT INTO {table} VALUES ({','.join('?' * len(row))})", row)

    def string(self, text):
        if text not in self.strings:
            self.strings[text] = len(self.strings)
            self.add("StringIds", self.strings[text], text)
        return self.strings[text]

    def call(self, name, recorded=True):
        correlation = self.correlations[self.pid] = self.correlations.get(self.pid, 0) + 1
        end = max(self.cpu, self.gpu if "Synchronize" in name else 0) + 10
        if recorded:
            thread = self.pid << 24 | self.tid
            self.add("CUPTI_ACTIVITY_KIND_RUNTIME", self.cpu + 1, end, thread, correlation, self.string(name))
        self.cpu = end
        return correlation

    def _on_gpu(self, ns):
        self.gpu = max(self.cpu, self.gpu) + ns
        return self.gpu - ns, self.gpu

    def kernel(self, name, ns=1000, recorded=True, blocks=4):
        correlation, name = self.call("cudaLaunchKernel_v7000", recorded), self.string(name)
        sizes = (32, blocks, 2, 1, 128, 1, 1, 1024, 512, 0)
        place = (self.device, 1, 7, correlation, self.pid << 24)
        self.add("CUPTI_ACTIVITY_KIND_KERNEL", *self._on_gpu(ns), *place, name, name, *sizes)

    def copy(self, ns=50):
        correlation = self.call("cudaMemcpy_v3020")
        self.add(
            "CUPTI_ACTIVITY_KIND_MEMCPY", *self._on_gpu(ns), self.device, correlation, self.pid << 24, 1024, 1
        )

    @contextmanager
    def range(self, name, registered=False):
        self.cpu = start = self.cpu + 1
        yield
        self.cpu += 1
        text, text_id = (None, self.string(name)) if registered else (name, None)
        self.add("NVTX_EVENTS", start, self.cpu, 59, text, self.pid << 24 | self.tid, text_id)

    def forward(self, shape="4x64", name="forward"):
        """A pass as gpt2prof's own runs mark it."""
        with self.range(f"{name} {shape}", registered=True):
            self.copy()
            for site, kernels in pass_calls():
                n, k = ModelConfig().matmuls.get(site, (0, 0))
                with self.range(f"matmul 256x{n}x{k}" if n else site):
                    for kernel in kernels:
                        self.kernel(kernel)
            self.call("cudaDeviceSynchronize_v3020")


PLAIN_ATTENTION = ("permute_kernel(float *)", "softmax_forward_kernel(float *)", "unpermute_kernel(float *)")
PLAIN_MATMUL = ("void ns::matmul_kernel<(int)16>(float *, const float *)",)
LAYER = (
    "layernorm",
    "qkv",
    "attention",
    "attproj",
    "residual",
    "layernorm",
    "fc",
    "gelu",
    "fcproj",
    "residual",
)


def pass_calls(layers=12, matmul=PLAIN_MATMUL, attention=PLAIN_ATTENTION):
    """Each op call of a pass: its site and its kernels."""
    kernels = dict.fromkeys(ModelConfig().matmuls, matmul) | {"attention": attention}
    kernels["logits"] = [name for name in matmul if "bias" not in name]
    sites = ["encoder", *LAYER * layers, "layernorm", "logits"]
    return [(site, kernels.get(site, [f"{site}_forward_kernel(float *, int)"])) for site in sites]


def quoted(rows):
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_ALL, lineterminator="\n").writerows(rows)
    return text.getvalue()


def raw_page(launches):
    """`ncu --csv --page raw` for (kernel, NVTX ranges, duration in ns)."""
    ranges_column = "thread Domain:Push/Pop_Range:PL_Type:PL_Value:CLR_Type:Color:Msg_Type:Msg"
    rows = [
        [
            "ID",
            "Process ID",
            "Host Name",
            ranges_column,
            "Kernel Name",
            "CC",
            "gpu__time_duration.sum",
            "dram__bytes_read.sum",
        ],
        ["", "", "", "", "", "", "ns", "byte"],
    ]
    for number, (kernel, ranges, ns) in enumerate(launches):
        cell = "1581  " + "  ".join(f'"<default domain>:{name}{":none" * 6}"' for name in ranges)
        rows.append([number, 1581, "gpub042", cell, kernel, "8.6", ns, "n/a"])
    return quoted(rows)


def details_page(launches):
    """`ncu --csv` for (kernel, [(label, unit, value)])."""
    rows = [
        [
            "ID",
            "Process ID",
            "Kernel Name",
            "CC",
            "Section Name",
            "Metric Name",
            "Metric Unit",
            "Metric Value",
        ]
    ]
    for number, (kernel, metrics) in enumerate(launches):
        rows += [
            [number, 1581, kernel, "8.6", "GPU Speed Of Light Throughput", *metric] for metric in metrics
        ]
    return quoted(rows)


def summary_of(path):
    with open_file(path, find_tool) as contents:
        return summarise(contents)


def summary_of_text(folder, text, encoding="utf-8"):
    (folder / "export").write_bytes(text.encode(encoding))
    return summary_of(folder / "export")


KERNEL_SUMMARY = """\
 ** CUDA GPU Kernel Summary (cuda_gpu_kern_sum):

 Time (%)  Total Time (ns)  Instances   Avg (ns)                Name
 --------  ---------------  ---------  ---------  ---------------------------------
     90.0        9,000,000      1,000    9,000.0  void ns::matmul_kernel<(int)16, (…
      9.9          998,240         25   39,929.6  layernorm_forward_kernel(float *)
      0.0            1,760          1    1,760.0  mystery(int)
"""
