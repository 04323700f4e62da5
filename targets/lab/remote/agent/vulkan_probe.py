"""Prints, as JSON, the devices that the Vulkan loader finds. A script, since a broken driver can crash."""

from __future__ import annotations

import ctypes
import json
import struct
from ctypes import byref, c_char, c_char_p, c_uint32, c_uint64, c_void_p
from typing import Any

NO_LOADER = 3
"""The exit status where libvulkan is not installed."""

_VERSION_1_3 = 1 << 22 | 3 << 12
_TYPES = ("other", "integrated", "discrete", "virtual", "cpu")
_FEATURES = {
    1000059000: {"shaderFloat64": 39, "shaderInt64": 40, "shaderInt16": 41},
    49: {"storageBuffer16BitAccess": 0},
    51: {"storageBuffer8BitAccess": 2, "shaderFloat16": 7, "shaderInt8": 8, "bufferDeviceAddress": 38},
}
"""What Arm's shaders use, by place in VkPhysicalDeviceFeatures2, Vulkan11Features and Vulkan12Features."""


class _ApplicationInfo(ctypes.Structure):
    _fields_ = (
        ("sType", c_uint32),
        ("pNext", c_void_p),
        ("pApplicationName", c_char_p),
        ("applicationVersion", c_uint32),
        ("pEngineName", c_char_p),
        ("engineVersion", c_uint32),
        ("apiVersion", c_uint32),
    )


class _InstanceCreateInfo(ctypes.Structure):
    _fields_ = (
        ("sType", c_uint32),
        ("pNext", c_void_p),
        ("flags", c_uint32),
        ("pApplicationInfo", c_void_p),
        ("enabledLayerCount", c_uint32),
        ("ppEnabledLayerNames", c_void_p),
        ("enabledExtensionCount", c_uint32),
        ("ppEnabledExtensionNames", c_void_p),
    )


class _DriverProperties(ctypes.Structure):
    _fields_ = (
        ("sType", c_uint32),
        ("pNext", c_void_p),
        ("driverID", c_uint32),
        ("driverName", c_char * 256),
        ("driverInfo", c_char * 256),
        ("conformanceVersion", c_uint32),
    )


class _Properties2(ctypes.Structure):
    # Room for a VkPhysicalDeviceProperties, of which only the start is read.
    _fields_ = (("sType", c_uint32), ("pNext", c_void_p), ("properties", c_uint64 * 256))


class _Features(ctypes.Structure):
    # Room for any of the three.
    _fields_ = (("sType", c_uint32), ("pNext", c_void_p), ("flags", c_uint32 * 64))


def _lacking_features(loader: ctypes.CDLL, handle: c_void_p) -> list[str]:
    chain = [_Features(sType=kind) for kind in _FEATURES]
    for link, following in zip(chain, chain[1:]):
        link.pNext = ctypes.addressof(following)
    loader.vkGetPhysicalDeviceFeatures2(handle, byref(chain[0]))
    return [name for link in chain for name, place in _FEATURES[link.sType].items() if not link.flags[place]]


def _describe(loader: ctypes.CDLL, handle: c_void_p) -> dict[str, Any]:
    driver = _DriverProperties(sType=1000196000)
    answer = _Properties2(sType=1000059001, pNext=ctypes.addressof(driver))
    loader.vkGetPhysicalDeviceProperties2(handle, byref(answer))
    _, _, vendor, model, kind, name = struct.unpack_from("5I256s", answer.properties)
    driver_name, version = (text.decode(errors="replace") for text in (driver.driverName, driver.driverInfo))
    return {
        "name": name.partition(b"\0")[0].decode(errors="replace"),
        "type": _TYPES[kind],
        "id": f"{vendor:x}:{model:x}",
        "driver": version if version.startswith("Mesa") else f"{driver_name} {version}".strip(),
        "lacks": _lacking_features(loader, handle),
    }


def _devices(loader: ctypes.CDLL) -> list[dict[str, Any]]:
    application = _ApplicationInfo(sType=0, apiVersion=_VERSION_1_3)
    request = _InstanceCreateInfo(sType=1, pApplicationInfo=ctypes.addressof(application))
    instance, handles, count = c_void_p(), (c_void_p * 64)(), c_uint32(64)
    if loader.vkCreateInstance(byref(request), None, byref(instance)) < 0:
        return []
    if loader.vkEnumeratePhysicalDevices(instance, byref(count), handles) < 0:
        return []
    return [_describe(loader, c_void_p(handle)) for handle in handles[: count.value]]


if __name__ == "__main__":
    try:
        library = ctypes.CDLL("libvulkan.so.1")
    except OSError:
        raise SystemExit(NO_LOADER) from None
    print("\n" + json.dumps(_devices(library)))  # on a line of its own, whatever a driver has printed
