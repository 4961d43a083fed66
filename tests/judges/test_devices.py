"""The choice of device and precision, with stand-ins for each operating system and its GPU driver."""

import ctypes
import platform
import runpy
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from judges.toys import Toy

from relgauge import InputError
from relgauge.judges.distributed.spec import chosen_judge
from relgauge.judges.protocol import JudgeSpec
from relgauge.models import devices

CUDA_BUILD = {"cuda": "12.8", "hip": None}


def driver(gpus=1, version=12040, status=0):
    def writes(value):
        return lambda pointer: pointer.__setitem__(0, value) or 0

    return SimpleNamespace(cuInit=lambda _: status, cuDeviceGetCount=writes(gpus), cuDriverGetVersion=writes(version))


@pytest.fixture
def machine(monkeypatch, tmp_path):
    def forget():
        for remembered in (devices._cuda_is_available, devices._cpu_has, devices._trial_failure):
            remembered.cache_clear()

    def pretend(system, libraries=None, build=CUDA_BUILD, flags="avx2", processor="x86_64"):
        def load(name):
            if name not in (libraries or {}):
                raise OSError(name)
            return libraries[name]

        (tmp_path / "cpuinfo").write_text(f"flags : fpu {flags}\n")
        monkeypatch.setattr(
            devices, "Path", lambda name: tmp_path / "cpuinfo" if name == "/proc/cpuinfo" else Path(name)
        )
        monkeypatch.setattr(platform, "system", lambda: system)
        monkeypatch.setattr(platform, "machine", lambda: processor)
        monkeypatch.setattr(ctypes, "CDLL", load)
        monkeypatch.setattr(runpy, "run_path", lambda _: build)
        forget()

    yield pretend
    forget()


MACHINES = {
    "Linux or WSL with a GPU": ({"system": "Linux", "libraries": {"libcuda.so.1": driver()}}, "cuda", "bfloat16"),
    "Windows with a GPU": ({"system": "Windows", "libraries": {"nvcuda.dll": driver()}}, "cuda", "bfloat16"),
    "Windows, a CPU build": (
        {"system": "Windows", "libraries": {"nvcuda.dll": driver()}, "build": {}},
        "cpu",
        "float32",
    ),
    "no driver": ({"system": "Linux"}, "cpu", "float32"),
    "a broken driver": ({"system": "Linux", "libraries": {"libcuda.so.1": driver(status=803)}}, "cpu", "float32"),
    "an old driver": ({"system": "Linux", "libraries": {"libcuda.so.1": driver(version=11080)}}, "cpu", "float32"),
    "no visible GPU": ({"system": "Linux", "libraries": {"libcuda.so.1": driver(gpus=0)}}, "cpu", "float32"),
    "a CPU with bfloat16": ({"system": "Linux", "flags": "avx2 avx512_bf16"}, "cpu", "bfloat16"),
    "Apple silicon": ({"system": "Darwin", "processor": "arm64"}, "mps", "float32"),
    "an Intel Mac": ({"system": "Darwin"}, "cpu", "float32"),
}


@pytest.mark.parametrize("name", MACHINES)
def test_each_machine_gets_its_device_and_precision(machine, name):
    description, device, precision = MACHINES[name]
    machine(**description)
    assert (devices.device_type(), devices.choose_precision()) == (device, precision)


def test_an_amd_gpu_is_found_by_torch(machine, monkeypatch):
    machine("Linux", build={"cuda": None, "hip": "7.0"})
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    assert devices.device_type() == "cuda"


def test_the_option_overrides_the_gpu_inside_its_block(machine):
    machine(**MACHINES["Linux or WSL with a GPU"][0])
    with devices.use_device("cpu"), devices.use_device(None):
        assert (devices.choose_device().type, devices.choose_precision(), devices.gpu_memory()) == ("cpu", "float32", 0)
    assert devices.device_type() == "cuda"
    with pytest.raises(InputError, match="--device takes auto, cpu, cuda or mps"), devices.use_device("gpu"):
        pass


@pytest.mark.skipif(devices.device_type() != "cpu", reason="needs a machine with no GPU")
def test_a_gpu_that_torch_cannot_use(machine):
    machine(**MACHINES["Linux or WSL with a GPU"][0])
    with pytest.raises(InputError, match=r"cannot use the device cuda .* --device cpu"):
        devices.choose_device()
    machine(**MACHINES["Apple silicon"][0])
    assert devices.choose_device().type == "cpu"
    with pytest.raises(InputError, match="cannot use the device mps"), devices.use_device("mps"):
        devices.choose_device()


def test_this_machine_is_recognised_as_torch_does_but_without_it():
    code = "import sys; from relgauge.models.devices import *; print(device_type(), 'torch' in sys.modules)"
    device, imported = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert (device == "cuda", imported) == (torch.cuda.is_available(), str(bool(torch.version.hip)))
    assert devices._torch_build()["cuda"] == torch.version.cuda


def test_loading_a_judge_prints_the_device_and_the_precision(capsys):
    with chosen_judge(JudgeSpec("toy", {"precision": "float32"}, Toy), ray=None, device="cpu") as spec:
        assert capsys.readouterr().err == ""
        spec.load()
    assert capsys.readouterr().err == f"Device: cpu ({torch.get_num_threads()} threads). Precision: float32.\n"
