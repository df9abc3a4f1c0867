// What `activity/native.py` calls.
#pragma once

#include <cstdint>
#include <cstring>

// Asks for the row of a RAM that comes two after this one.
template <class Ram>
inline void fetch_ahead(const Ram& ram, uint64_t row) {
    __builtin_prefetch(reinterpret_cast<const char*>(&ram) + (row + 2) * sizeof ram[0]);
}

// Each word has 32 masks. Bit n of the result is the parity of all that the nth masks leave of their words.
template <uint64_t... MASKS, class... Words>
__attribute__((noinline)) uint32_t parities(Words... words) {
    constexpr int LANES = 8;
    typedef uint64_t Lanes __attribute__((vector_size(8 * LANES)));
    alignas(Lanes) static constexpr uint64_t masks[] = {MASKS...};
    Lanes bits{};
    for (int first = 0; first < 32; first += LANES) {
        Lanes sum{}, row;
        const uint64_t* at = masks + first;
        ((std::memcpy(&row, at, sizeof row), sum ^= row & uint64_t{words}, at += 32), ...);
#pragma GCC unroll 6
        for (int half = 32; half; half /= 2) sum ^= sum >> half;
        bits |= (sum & 1) << first;
    }
    uint32_t result = 0;
#pragma GCC unroll 8
    for (int lane = 0; lane < LANES; ++lane) result |= bits[lane] << lane;
    return result;
}
