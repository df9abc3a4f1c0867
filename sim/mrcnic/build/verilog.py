"""`mrcnic verilog`: a profile, with changes, as a Verilog file, a C header, a page and a FuseSoC core."""

import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import TypeVar

from mrcnic.build.description import Description
from mrcnic.build.fusesoc import core_file
from mrcnic.build.smoke_bench import smoke_bench
from mrcnic.errors import InputError
from mrcnic.files import drafting, prepare_folder
from mrcnic.plugins import with_plugins
from mrcnic.scenario.overrides import parse_override
from mrcnic.scenario.text import parse_size, suggest
from mrcnic_hw.abi.config import PROFILES, NicConfig
from mrcnic_hw.abi.switch import SWITCH_PROFILES, SwitchConfig
from mrcnic_hw.export import export
from mrcnic_hw.export.header import c_header
from mrcnic_hw.export.page import as_typed, design_page
from mrcnic_hw.export.standalone import standalone
from mrcnic_hw.export.wrapper import wrapped
from mrcnic_hw.lib.axi import AxiAttributes
from mrcnic_hw.link.crossings import CrossingSizes, MacCrossings
from mrcnic_hw.nic import Nic
from mrcnic_hw.switch import Switch, SwitchPort

Config = TypeVar("Config", NicConfig, SwitchConfig)

_COMPONENTS: dict[str, type] = {"nic": Nic, "switch": Switch, "switch-port": SwitchPort}


def write_verilog(
    design: str,
    profile: str,
    overrides: Sequence[str],
    folder: Path,
    plugins: Sequence[str] = (),
    *,
    taps: bool = False,
    axi_prot: str | None = None,
    axi_cache: str | None = None,
    mac_bits: int | None = None,
) -> list[Path]:
    """Write the module `mrcnic_DESIGN` to files of that name, and return their paths."""
    profiles: Mapping = PROFILES if design == "nic" else SWITCH_PROFILES
    config = configure(profiles, profile, overrides, plugins)
    if design == "switch-port" and (config.arn or config.edge_ports):
        raise InputError("--set: arn and edge_ports are built only into a whole switch; export `switch`")
    attributes = _attributes(design, prot=axi_prot, cache=axi_cache)
    sizes = None if mac_bits is None else _crossing_sizes(config, mac_bits)
    module = f"mrcnic_{design.replace('-', '_')}"
    paths = [folder / (module + ending) for ending in (".v", ".h", ".md", ".core", "_tb.sv")]
    prepare_folder(folder, *(path.name for path in paths))

    changes = [f"--plugin {shlex.quote(plugin)}" for plugin in plugins] + [
        f"--set {key}={as_typed(value)}"
        for key, value in asdict(config).items()
        if value != getattr(profiles[profile], key)
    ]
    changes += [
        f"--axi-{key} {value:#b}"
        for key, value in asdict(attributes).items()
        if value != getattr(AxiAttributes, key)
    ]
    changes += [f"--mac-bits {mac_bits}"] * bool(sizes) + ["--taps"] * taps
    command = " ".join([f"mrcnic verilog {design} --profile {profile}", *changes, "--out DIR"])
    component = _COMPONENTS[design](config)
    exported = core = export(component, f"{module}__core" if sizes else module, taps=taps, axi=attributes)
    crossings = MacCrossings(component.signature, sizes) if sizes else None
    if crossings:
        exported = wrapped(module, core, export(crossings, f"{module}__crossings"))
    file = standalone(exported, [command])
    page = design_page(file, exported.pinout, component, config, command, crossings)
    layouts = {name: tap.layout for name, tap in exported.pinout.taps.items()}
    verilog = file.verilog + Description(core.name, design, config, layouts).comments()
    bench = smoke_bench(module, exported.pinout.pins, config)
    texts = verilog, c_header(module, config), page, core_file(design, module, command), bench
    with drafting(folder) as draft:
        for path, text in zip(paths, texts, strict=True):
            (draft / path.name).write_text(text, encoding="utf-8")
    return paths


def _crossing_sizes(config: NicConfig | SwitchConfig, mac_bits: int) -> CrossingSizes:
    try:
        return CrossingSizes.of(config, mac_bits)
    except ValueError as error:
        raise InputError(f"--mac-bits: {error}") from error


def _attributes(design: str, **typed: str | None) -> AxiAttributes:
    attributes = AxiAttributes()
    for key, text in typed.items():
        if text is None:
            continue
        if design != "nic":
            raise InputError(f"--axi-{key} is for a NIC; a switch has no AXI4 master")
        if not re.fullmatch(r"0|[1-9]\d*|0b[01]+|0x[\da-f]+", text, re.I):
            raise InputError(f"--axi-{key} {text}: give a number, such as 3, 0b0011 or 0x3")
        try:
            attributes = replace(attributes, **{key: int(text, 0)})
        except ValueError as error:
            raise InputError(f"--axi-{key} {text}: {error}") from error
    return attributes


def configure(
    profiles: Mapping[str, Config], profile: str, overrides: Sequence[str], plugins: Sequence[str] = ()
) -> Config:
    """The design that `--profile`, `--set` and `--plugin` ask for."""
    if profile not in profiles:
        raise InputError(f"--profile {profile}: there is no such profile; use one of {', '.join(profiles)}")
    sizes = asdict(profiles[profile])
    for text in overrides:
        key, value = parse_override(text)
        if key not in sizes:
            raise InputError(f"--set {text}: this design has no parameter {key}; {suggest(key, sizes)}")
        sizes[key] = (
            tuple(re.findall(r"\w+", str(value).lower())) if key == "controllers" else parse_size(str(value))
        )
        if sizes[key] is None:
            raise InputError(f"--set {text}: give a whole number, or a size such as 64KiB")
    try:
        config = replace(profiles[profile], **sizes)
    except ValueError as error:
        raise InputError(f"--set: {error}") from error
    if isinstance(config, NicConfig):
        return with_plugins(config, plugins)  # type: ignore[return-value]
    if plugins:
        raise InputError("--plugin is for a NIC; leave it out for a switch")
    return config
