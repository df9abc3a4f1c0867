// What happened at one node, in order, kept until Python takes it.
#pragma once

#include <atomic>
#include <cstring>
#include <deque>
#include <memory>
#include <utility>

#include "model.h"

using Bytes = std::vector<uint8_t>;

// For what is gone through a step in each cycle, which is too slow for the processor to notice.
template <class Item>
void fetch_ahead(const std::vector<Item>& items, size_t reached) {
    __builtin_prefetch(items.data() + reached + 96 / sizeof(Item));
}

// Bytes that may still be arriving: a frame is reported at its first beat, but only once it is whole.
struct Contents {
    Contents(Bytes bytes = {}, bool whole = false) : bytes(std::move(bytes)), whole(whole) {}
    Contents(const Contents& other) : Contents(other.bytes, other.whole) {}

    Bytes bytes;
    std::atomic<bool> whole;  // The sender's thread sets it.
};

enum class Kind : uint8_t { TAP, FRAME_IN, FRAME_OUT, MEMORY_READ, MEMORY_WRITE, CAPTURE, PINS, REGISTER, ANSWER, CLOCK };

// `checks/records.py` reads this layout.
struct RecordHeader {
    Cycle cycle;
    Kind kind;
    bool error;
    uint16_t index;  // Of the tap, port or memory master.
    uint32_t length;
    uint64_t address;  // Or the value of a tap, if it fits. Its length is then 0.
};

class Trace {
public:
    void add(RecordHeader header, const uint8_t* bytes = nullptr, size_t length = 0) {
        if (held_.empty())
            append(header, bytes, length);
        else
            add(header, std::make_shared<Contents>(Bytes(bytes, bytes + length), true));
    }

    void add(RecordHeader header, std::shared_ptr<const Contents> contents) {
        held_.push_back({header, std::move(contents)});
        release();
    }

    // Stop waiting for the frames that are not whole. Only for the end of a run.
    void abandon_unfinished() {
        for (release(); !held_.empty(); release()) held_.pop_front();
    }

    void release() {
        for (; !held_.empty() && held_.front().contents->whole; held_.pop_front()) {
            const Bytes& bytes = held_.front().contents->bytes;
            append(held_.front().header, bytes.data(), bytes.size());
        }
    }

    // The bytes that have become ready since the last call.
    size_t growth() {
        release();
        return std::exchange(grown_, 0);
    }

    // The records so far, if any: all their contents, their headers, and the size of the contents.
    // They stay valid until the next call.
    const Bytes& take() {
        release();
        grown_ = 0;
        if (uint64_t size = ready_.size(); !headers_.empty()) {
            put(headers_.data(), headers_.size() * sizeof(RecordHeader));
            put(&size, sizeof size);
        }
        headers_.clear();
        taken_.swap(ready_);
        ready_.clear();
        return taken_;
    }

private:
    struct Held {
        RecordHeader header;
        std::shared_ptr<const Contents> contents;
    };

    void append(RecordHeader header, const uint8_t* bytes, size_t length) {
        if (header.kind == Kind::TAP && length <= sizeof header.address)
            std::memcpy(&header.address, bytes, length);
        else
            put(bytes, header.length = length);
        headers_.push_back(header);
        grown_ += sizeof header + length;
    }

    void put(const void* from, size_t length) {
        const auto* bytes = static_cast<const uint8_t*>(from);
        ready_.insert(ready_.end(), bytes, bytes + length);
    }

    size_t grown_ = 0;
    std::deque<Held> held_;
    std::vector<RecordHeader> headers_;
    Bytes ready_, taken_;
};
