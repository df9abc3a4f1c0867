"""Loading users' congestion controllers, from files and from installed packages."""

import re
import sys
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from hashlib import sha256
from importlib import import_module
from importlib.metadata import entry_points
from os import fsencode
from pathlib import Path
from traceback import walk_tb
from types import ModuleType
from zlib import crc32

from mrcnic.errors import InputError
from mrcnic_hw.abi.blocks import OPTIONS
from mrcnic_hw.abi.config import NicConfig
from mrcnic_hw.abi.congestion import BUILT_IN, ControllerSettings, RateSettings
from mrcnic_hw.abi.controllers import CONTROLLERS, PROFILE_BITS, slots_of
from mrcnic_hw.abi.transports import TRANSPORTS
from mrcnic_hw.abi.window import WindowSettings
from mrcnic_model.congestion.controller import RateController as RateModel
from mrcnic_model.congestion.core import CLASSES as MODELS
from mrcnic_model.congestion.window import WindowController as WindowModel

GROUP = "mrcnic.controllers"
TAKEN_NAMES = (
    *(*BUILT_IN, *OPTIONS, "none", "cc", "format", "seed", "end_us", "fabric", "nic", "host", "workload"),
    *("class", "classes", "job", "flow", "fault", "rule", "qp", "roce", "uet", "trim_bytes", "switches"),
)
"""By registers, a scenario's tables, and the entries of `resolved`."""


@dataclass(frozen=True, kw_only=True)
class Plugin:
    """A controller's declaration. Loading a module adds each of these that it has at its top level."""

    name: str
    """What `nic.cc` calls it, and the scenario's table of its settings."""
    settings: type[ControllerSettings]
    model: type
    rtl: type | None = None
    """Without it the controller runs only in the model."""


@dataclass(frozen=True)
class Source:
    """What another process needs to load a plug-in: a file's path and text, or else a module's name."""

    origin: str
    text: bytes | None = None
    digest: str = ""
    """Of its code, and of the modules beside it that it has imported."""

    def load(self) -> list[str]:
        """Add its controllers, in the place of those of its earlier text, and return their names."""
        own = [name for name, source in _SOURCES.items() if source.origin == self.origin]
        if own and _SOURCES[own[0]].text == self.text:
            return own
        for name in own:
            remove(name)
        try:
            module = self.run()
            plugins = dict.fromkeys(each for each in vars(module).values() if isinstance(each, Plugin))
            if not plugins:
                raise ValueError("it declares no controller; give it a top-level mrcnic.congestion.Plugin")
            for plugin in plugins:
                add(plugin)
                _SOURCES[plugin.name] = replace(self, digest=self._digest(module))
        except (Exception, SystemExit) as error:
            raise self.blame(error) from error
        return [plugin.name for plugin in plugins]

    def blame(self, error: BaseException, kind: str = "plug-in") -> InputError:
        """With the last of its own lines that led there."""
        lines = [
            line
            for frame, line in walk_tb(error.__traceback__)
            if frame.f_globals.get("__name__") == self.module
        ]
        place = f"{self.origin}:{lines[-1]}" if lines else self.origin
        return InputError(f"{kind} {place}: {type(error).__name__}: {error}")

    @property
    def module(self) -> str:
        return self.origin if self.text is None else f"mrcnic_plugin_{crc32(fsencode(self.origin)):08x}"

    def run(self) -> ModuleType:
        if self.text is None:
            return import_module(self.origin)
        module = sys.modules[self.module] = ModuleType(self.module)
        module.__file__ = self.origin
        sys.path.append(str(Path(self.origin).parent))
        exec(compile(self.text, self.origin, "exec"), vars(module))
        return module

    def _digest(self, module: ModuleType) -> str:
        digest, folder = sha256(self.text or b""), Path(module.__file__ or "").parent
        for name, each in sorted(sys.modules.items()):
            top, file = name.partition(".")[0], getattr(each, "__file__", None) or ""
            if file.startswith(str(folder / top)) if self.text else top == self.origin.partition(".")[0]:
                digest.update(Path(file).read_bytes() if Path(file).is_file() else b"")
        return digest.hexdigest()


_SOURCES: dict[str, Source] = {}


def load_plugin(plugin: Path | str) -> list[str]:
    """Load a file's controllers and return their names. An installed controller's name stands for itself."""
    load_installed()
    if str(plugin) in _SOURCES:
        return [str(plugin)]
    try:
        text = Path(plugin).read_bytes()
    except OSError as error:
        raise InputError(f"--plugin {plugin}: {error.strerror}; name a Python file") from None
    return Source(str(Path(plugin).resolve()), text).load()


def with_plugins(config: NicConfig, plugins: Iterable[Path | str]) -> NicConfig:
    """The NIC with their controllers too, each of which must suit it and elaborate."""
    names = [name for plugin in plugins for name in load_plugin(plugin)]
    try:
        config = replace(config, controllers=tuple(dict.fromkeys([*config.controllers, *names])))
        built = slots_of(config)
    except ValueError as error:
        raise InputError(str(error)) from None
    for name in config.controllers:
        if name not in (*built, *BUILT_IN):
            raise InputError(
                f"{name} does not suit this NIC: {CONTROLLERS[name].objection(config.transports[0])}"
            )
    netlists(config)
    return config


@cache
def load_installed() -> None:
    """One that is broken must not stop the runs that do not use it."""
    for entry in entry_points(group=GROUP):
        try:
            Source(entry.module).load()
        except InputError as error:
            print(f"Warning: the installed plug-in {entry.name} is left out. {error}", file=sys.stderr)


def sources_of(config: NicConfig) -> list[Source]:
    return list(dict.fromkeys(_SOURCES[name] for name in config.controllers if name in _SOURCES))


@contextmanager
def blaming(*spared: type[Exception]) -> Iterator[None]:
    """What goes wrong in a plug-in is bad input. Those `spared` pass as they are."""
    try:
        yield
    except spared:
        raise
    except Exception as error:
        for frame, _ in walk_tb(error.__traceback__):
            modules = frame.f_globals.get("__name__"), type(frame.f_locals.get("self")).__module__
            for source in _SOURCES.values():
                if source.module in modules:
                    raise source.blame(error) from error
        raise


def netlists(config: NicConfig) -> list[str]:
    """Of each plug-in's blocks by themselves. That shows their mistakes soon, and any change in them."""
    found = []
    for name in filter(_SOURCES.__contains__, slots_of(config)):
        from amaranth.back.rtlil import convert
        from amaranth.hdl import UnusedElaboratable

        from mrcnic_hw.congestion.core import CLASSES

        if name not in CLASSES:
            raise InputError(f"the controller {name} has no rtl, so it runs only with --backend model")
        try:
            found.append(convert(CLASSES[name](config, name), ports=[], emit_src=False))
            found.append(convert(CLASSES[name].RECEIVER(config), ports=[], emit_src=False))
        except Exception as error:
            warnings.simplefilter("ignore", UnusedElaboratable)  # Of the blocks that were left half built.
            raise _SOURCES[name].blame(error) from error
        found.append(repr((CONTROLLERS[name].asks_for, CONTROLLERS[name].register_fields())))
    return found


def add(plugin: Plugin) -> None:
    """Make a controller known to scenarios, the driver, the model and the RTL."""
    from mrcnic_hw.congestion.core import CLASSES as RTL
    from mrcnic_hw.congestion.rate import RateController
    from mrcnic_hw.congestion.window import WindowController

    name, settings = plugin.name, plugin.settings
    if not re.fullmatch("[a-z][a-z0-9_]{0,31}", name) or name in (*TAKEN_NAMES, *CONTROLLERS):
        raise ValueError(f"its name must be new, and of small letters, digits and _; {name!r} is not")
    kind = "Window"
    bases: tuple[type, ...] = WindowSettings, WindowModel, WindowController
    if getattr(settings, "controls", None) == "rate":
        kind, bases = "Rate", (RateSettings, RateModel, RateController)
    parts = {"Settings": settings, "Model": plugin.model, "Controller": plugin.rtl}
    for (part, given), base in zip(parts.items(), bases, strict=True):
        if base not in getattr(given, "__mro__", ())[1:] and (given or part != "Controller"):
            raise ValueError(f"{getattr(given, '__name__', given)} must be a subclass of {kind}{part}")
    if settings in CONTROLLERS.values():
        raise ValueError(f"{settings.__name__} is another controller's; give {name} a subclass of it")
    if all(objections := [settings.objection(transport) for transport in TRANSPORTS]):
        raise ValueError(f"{name} suits no transport: {'; '.join(objections)}")
    if (bits := sum(field.bits for field in settings.register_fields())) > PROFILE_BITS:
        raise ValueError(f"a profile has room for {PROFILE_BITS} bits, and its settings take {bits}")
    CONTROLLERS[name], MODELS[name] = settings, plugin.model
    if plugin.rtl:
        RTL[name] = plugin.rtl


def remove(name: str) -> None:
    from mrcnic_hw.congestion.core import CLASSES as RTL

    for table in (CONTROLLERS, MODELS, RTL, _SOURCES):
        table.pop(name, None)
