"""pycurl, whose handles are native and do not tell which options were set on them."""

from types import ModuleType
from typing import Any

from miscast.runtime.uploads.policy import sending

METHOD_OF_OPTION = {
    "HTTPGET": "GET",
    "NOBODY": "HEAD",
    "UPLOAD": "PUT",
    "PUT": "PUT",
    **dict.fromkeys(("POST", "POSTFIELDS", "COPYPOSTFIELDS", "HTTPPOST", "MIMEPOST"), "POST"),
}


def guard(pycurl: ModuleType) -> None:
    methods = {getattr(pycurl, name): method for name, method in METHOD_OF_OPTION.items() if hasattr(pycurl, name)}
    native: Any = pycurl.Curl
    native_multi: Any = pycurl.CurlMulti

    def judge(handle: Any) -> None:
        options = vars(handle).get("options_set", {})
        chosen = [methods[option] for option, value in options.items() if option in methods and value not in (0, None)]
        method = options.get(pycurl.CUSTOMREQUEST) or (chosen[-1] if chosen else "GET")
        with sending(_text(method), _text(options.get(pycurl.URL, "")), body=options.get(pycurl.POSTFIELDS)):
            pass

    class Curl(native):  # type: ignore[misc]
        def note(self, option: int, value: object) -> None:
            """Keeps the options in the order they were last set, because the latest decides the method."""
            others = {key: old for key, old in vars(self).get("options_set", {}).items() if key != option}
            self.__dict__["options_set"] = {**others, option: value}

        def setopt(self, option: int, value: object, **kwargs: Any) -> None:
            super().setopt(option, value, **kwargs)
            self.note(option, value)

        def setopt_string(self, option: int, value: object) -> None:
            super().setopt_string(option, value)
            self.note(option, value)

        def unsetopt(self, option: int) -> None:
            super().unsetopt(option)
            self.note(option, None)

        def duphandle(self) -> Any:
            copy = super().duphandle()
            vars(copy)["options_set"] = vars(self).get("options_set", {})
            return copy

        def reset(self) -> None:
            super().reset()
            self.__dict__.pop("options_set", None)

        def perform(self) -> Any:
            judge(self)
            return super().perform()

        def perform_rb(self) -> Any:
            judge(self)
            return super().perform_rb()

        def perform_rs(self) -> Any:
            judge(self)
            return super().perform_rs()

    class CurlMulti(native_multi):  # type: ignore[misc]
        def add_handle(self, handle: Any) -> Any:
            judge(handle)
            return super().add_handle(handle)

    vars(pycurl).update(Curl=Curl, CurlMulti=CurlMulti)


def _text(value: str | bytes) -> str:
    return value.decode("latin-1") if isinstance(value, bytes) else value
