// Picks out, in one direction of a link with retry, each frame once and in order. So does `wire/retry.py`.
#pragma once

#include "trace.h"

class Onlooker {
public:
    struct News {
        const uint8_t* frame;  // It is right from its EtherType on.
        size_t length;         // 0 for a frame that is replayed, early, or the link's own.
    };

    News news(const Bytes& frame) {
        if (frame.size() <= 16 || (frame[12] << 8 | frame[13]) != ETHERTYPE) return {frame.data(), frame.size()};
        unsigned tag = frame[14] << 8 | frame[15];
        if (tag / NUMBERS == INIT) next_ = tag % NUMBERS;
        if (tag != next_) return {frame.data(), 0};
        next_ = (next_ + 1) % NUMBERS;
        return {frame.data() + TAG_BYTES, frame.size() - TAG_BYTES};
    }

private:
    static constexpr unsigned ETHERTYPE = 0x88B6, NUMBERS = 1 << 14, INIT = 3, TAG_BYTES = 4;

    unsigned next_ = 0;
};
