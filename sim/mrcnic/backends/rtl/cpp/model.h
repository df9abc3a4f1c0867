// What the harness sees of one Verilated design.
#pragma once

#include <cstdint>
#include <cstring>
#include <stdexcept>
#include <string>
#include <vector>

using Cycle = int64_t;
constexpr Cycle NEVER = INT64_MAX;

// A port of the design, little-endian in `size` bytes.
struct Pin {
    const char* name;
    uint8_t* bytes;
    size_t size;

    bool high() const { return *bytes; }
    void drive(bool level) const { *bytes = level; }

    uint64_t get() const {
        if (size == 1) return *bytes;  // A whole word would have to wait for the store of its one byte.
        uint64_t value = 0;
        copy(&value, bytes);
        return value;
    }

    void set(uint64_t value) const { copy(bytes, &value); }

private:
    // A copy of a constant size is one instruction.
    void copy(void* to, const void* from) const {
        if (size == 8)
            std::memcpy(to, from, 8);
        else if (size == 4)
            std::memcpy(to, from, 4);
        else if (size == 1)
            std::memcpy(to, from, 1);
        else
            std::memcpy(to, from, size);
    }
};

class Model {
public:
    virtual ~Model() = default;

    // Enter `cycle`: the inputs as they stand hold throughout it, and the outputs then show it.
    virtual void tick(Cycle cycle) = 0;

    Pin pin(const std::string& name) const {
        for (const Pin& candidate : pins)
            if (name == candidate.name) return candidate;
        throw std::runtime_error("the design has no port " + name);
    }

    Pin reset;
    std::vector<Pin> pins;
};

// Only a design that was built with waves looks at these.
struct WaveOptions {
    const char* path;
    double from_ns, until_ns, period_ns;
    bool of_setup;
    const Cycle* origin;  // NEVER until the set-up has ended.
};

using ModelFactory = Model* (*)(int seed, const WaveOptions& waves);
