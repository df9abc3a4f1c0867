"""A RAM that shares its pages with others still starts at random, and keeps its writes to itself."""

import subprocess

from mrcnic.backends.rtl.build import SOURCES
from tests.bench.launch import require_verilator

PROGRAM = """
#include <cassert>
#include <sys/resource.h>
#include "noise.h"

constexpr size_t BYTES = (64 << 20) + 68, GUARD = 12;

long peak_kib() { rusage usage; getrusage(RUSAGE_SELF, &usage); return usage.ru_maxrss; }

int main() {
    long before = peak_kib();
    auto ram = [] { return static_cast<char*>(calloc(BYTES + 2 * GUARD, 1)) + GUARD; };
    char *a = ram(), *twin = ram(), *other = ram();
    auto halves = [](char* at) { return std::vector<Noise::Range>{{at + 400, at + BYTES}, {at, at + 400}}; };
    Noise noises[] = {{halves(a), 1}, {halves(twin), 1}, {halves(other), 2}};
    assert(peak_kib() - before < 32 << 10);
    for (size_t at : {size_t{0}, size_t{4060}, BYTES / 2, BYTES - 64}) {
        assert(std::count(a + at, a + at + 64, 0) < 8);
        assert(!memcmp(a + at, twin + at, 64) && memcmp(a + at, other + at, 64));
        char was = twin[at];
        ++a[at];
        assert(twin[at] == was && a[at] != was);
    }
    assert(std::count(a - GUARD, a, 0) == GUARD && std::count(a + BYTES, a + BYTES + GUARD, 0) == GUARD);
}
"""


def test_large_rams_are_random_and_take_no_memory(tmp_path):
    verilator = require_verilator()
    (tmp_path / "main.cpp").write_text(PROGRAM)
    verilator.run([verilator.compiler, "-std=gnu++17", f"-I{SOURCES}", "main.cpp", "-o", "main"], tmp_path)
    subprocess.run([tmp_path / "main"], check=True)
