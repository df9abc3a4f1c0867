// One direction of a link. Times are in cycles, with fractions.
//
// A beat reaches the far end one delay after its last byte went onto the wire, whether or not the rest of its
// frame has been sent. Frames that a fault brings too close together arrive one after the other, at line
// rate.
//
// The two ends may be on different threads. What is sent in a window is due after it, so it does not matter
// when the receiver learns of it. It is told once a window, and they share only a frame unfinished then.
#pragma once

#include <cmath>
#include <map>
#include <mutex>
#include <thread>

#include "faults.h"
#include "onlooker.h"
#include "recorder.h"
#include "roster.h"
#include "trace.h"

constexpr size_t WIRE_OVERHEAD_BYTES = 24;
constexpr size_t MIN_FRAME_BYTES = 60;
constexpr size_t MAX_CONTROL_FRAME_BYTES = 256;
constexpr size_t LONGEST_CNP_BYTES = 158;
constexpr size_t CACHE_LINE_BYTES = 64;
constexpr double SLACK_BEATS = 2;  // How far a sender may run ahead of the wire.

// When time 0 is. Before it, during set-up, no fault acts.
struct Epoch {
    Cycle origin = NEVER;

    double since(double cycle) const { return cycle - origin; }
};

struct Frame : Contents {
    double start;                   // When its first byte arrives.
    std::vector<double> beat_ends;  // When the last byte of each beat does, from `start`.
    double duration;                // On the wire, with padding and overhead.
    bool bad = false;
};

// By the UDP port and length and the opcode, counted from the end so that no outer header matters.
inline bool is_cnp(const Bytes& frame) {
    if (frame.size() < MIN_FRAME_BYTES || frame.size() > LONGEST_CNP_BYTES) return false;
    const uint8_t* end = frame.data() + frame.size();
    return !std::memcmp(end - 38, "\x12\xb7\x00\x28", 4) && end[-32] == 0x81;
}

struct Beat {
    const uint8_t* bytes;
    size_t length;
    bool last;
    bool bad = false;  // The receiving MAC marks this beat's frame.
};

// It is held for a beat's copy, and seldom by both ends at once.
class SpinLock {
public:
    void lock() {
        while (held_.exchange(true, std::memory_order_acquire)) std::this_thread::yield();
    }

    void unlock() { held_.store(false, std::memory_order_release); }

private:
    std::atomic<bool> held_{false};
};

class Wire {
public:
    Wire(const Epoch& epoch, size_t beat_bytes, double cycles_per_byte, double delay, uint64_t seed)
        : faults(seed),
          epoch_(epoch),
          beat_bytes_(beat_bytes),
          cycles_per_byte_(cycles_per_byte),
          delay_(delay) {}

    // A beat sent in some cycle arrives no sooner than this many cycles later.
    Cycle lookahead() const { return static_cast<Cycle>(delay_) + 1; }

    bool carrier(Cycle cycle) const { return faults.carrier(epoch_.since(cycle)); }

    Cycle next_carrier_change(Cycle after) const {
        double cycle = epoch_.origin + std::ceil(faults.next_carrier_change(epoch_.since(after)));
        return cycle < NEVER / 2 ? static_cast<Cycle>(cycle) : NEVER;
    }

    bool has_room(Cycle cycle) const { return cycle >= room_from_; }

    void send(Cycle cycle, const Beat& beat) {
        auto lock = lock_if(sending_ && shared_);
        unposted_ = true;
        sent_until_ = std::max<double>(sent_until_, cycle);
        if (!sending_) begin_frame();
        double beat_began = sent_until_;
        sent_until_ += beat.length * fate_.cycles_per_byte;
        sending_->bytes.insert(sending_->bytes.end(), beat.bytes, beat.bytes + beat.length);
        fetch_ahead(sending_->bytes, sending_->bytes.size());
        sending_->beat_ends.push_back(sent_until_ - began_);
        fetch_ahead(sending_->beat_ends, sending_->beat_ends.size());
        if (beat.bad) sending_->bad = true;
        if (held_ && (beat.last || sending_->bytes.size() > LONGEST_CNP_BYTES)) {
            held_ = false;
            launch(sending_, beat_began);
        }
        if (beat.last) end_frame();
        room_from_ = static_cast<Cycle>(sent_until_ - SLACK_BEATS * beat_bytes_ * fate_.cycles_per_byte);
    }

    // Tells the receiver of what has been sent.
    void post() {
        if (!std::exchange(unposted_, false)) return;
        std::lock_guard lock(lock_);
        posted_.merge(launched_);
        shared_ = has_news_ = true;
        receiver.ring();
    }

    // The cycle in which the next beat is due, as far as it has been posted.
    Cycle next_arrival() {
        if (has_news_.load(std::memory_order_relaxed)) take_news();
        return next_arrival_;
    }

    // The frame that the next beat begins, if it begins one.
    std::shared_ptr<const Frame> beginning() const { return arriving_ ? nullptr : first_flying(); }

    // Takes the beat that is due, into `data`.
    Beat receive(uint8_t* data) {
        if (!arriving_) arriving_ = std::move(flying_.extract(flying_.begin()).mapped());
        Beat beat = take_beat(*arriving_, data);
        if (beat.last) arriving_.reset();
        foresee_arrival();
        return beat;
    }

    Faults faults;
    double cnp_delay = 0;
    Roster::Bell receiver;
    uint64_t frames_lost = 0;
    Recorder *near_recorder = nullptr, *far_recorder = nullptr;
    uint16_t near_port = 0;

private:
    using Frames = std::multimap<double, std::shared_ptr<Frame>>;  // By their start.

    std::unique_lock<SpinLock> lock_if(bool needed) {
        return needed ? std::unique_lock(lock_) : std::unique_lock<SpinLock>();
    }

    void take_news() {
        {
            std::lock_guard lock(lock_);
            flying_.merge(posted_);
            has_news_ = false;
        }
        foresee_arrival();
    }

    Beat take_beat(const Frame& frame, uint8_t* data) {
        auto lock = lock_if(!frame.whole);
        size_t offset = beat_++ * beat_bytes_;
        size_t length = std::min(beat_bytes_, frame.bytes.size() - offset);
        std::memcpy(data, frame.bytes.data() + offset, length);
        fetch_ahead(frame.bytes, offset + length);
        fetch_ahead(frame.beat_ends, beat_);
        bool last = frame.whole && beat_ == frame.beat_ends.size(), bad = frame.bad;
        if (last) {
            double began = std::max(frame.start, received_until_);
            if (auto news = far_.news(frame.bytes); far_recorder) far_recorder->received(began, news.frame, news.length);
            received_until_ = began + frame.duration;
            beat_ = 0;
        }
        return {data, length, last, bad};
    }

    const std::shared_ptr<Frame>& first_flying() const { return flying_.begin()->second; }

    void foresee_arrival() {
        const Frame* frame = arriving_ ? arriving_.get() : flying_.empty() ? nullptr : first_flying().get();
        auto lock = lock_if(frame && !frame->whole);
        next_arrival_ = NEVER;
        if (frame && beat_ < frame->beat_ends.size())
            next_arrival_ = std::ceil(std::max(frame->start, received_until_) + frame->beat_ends[beat_]);
    }

    void begin_frame() {
        began_ = sent_until_;
        fate_ = faults.decide(epoch_.since(began_), cycles_per_byte_);
        sending_ = std::make_shared<Frame>();
        shared_ = false;
        sending_->bytes.reserve(longest_bytes_);
        sending_->beat_ends.reserve(longest_bytes_ / beat_bytes_ + 1);
        if (fate_.dropped || fate_.needs_length()) return;
        held_ = cnp_delay > 0;
        if (!held_) launch(sending_, began_);
    }

    void end_frame() {
        Bytes& bytes = sending_->bytes;
        longest_bytes_ = std::max(longest_bytes_, bytes.size());
        size_t padding = MIN_FRAME_BYTES - std::min(MIN_FRAME_BYTES, bytes.size());
        double last_byte = sent_until_;
        sent_until_ += (padding + WIRE_OVERHEAD_BYTES) * fate_.cycles_per_byte;
        sending_->duration = sent_until_ - began_;
        sending_->whole = true;
        fate_.learn_length(bytes.size());
        frames_lost += fate_.dropped || fate_.flipped_bit;
        if (auto news = near_.news(bytes); near_recorder)
            near_recorder->sent(near_port, began_, news.frame, news.length,
                                bytes.size() + padding + WIRE_OVERHEAD_BYTES,
                                fate_.dropped || fate_.flipped_bit);
        if (fate_.dropped && bytes.size() > MAX_CONTROL_FRAME_BYTES)
            fate_.dropped->note_data_drop(epoch_.since(began_));
        if (!fate_.dropped && fate_.flipped_bit) {
            uint64_t bit = *fate_.flipped_bit % (8 * bytes.size());
            bytes[bit / 8] ^= 1 << bit % 8;
        }
        if (!fate_.dropped && fate_.needs_length()) launch(sending_, last_byte);
        if (!fate_.dropped && fate_.duplicated) {
            launch(std::make_shared<Frame>(*sending_), sent_until_);
            sent_until_ += sending_->duration;
        }
        sending_.reset();
    }

    void launch(const std::shared_ptr<Frame>& frame, double time) {
        frame->start = time + delay_ + fate_.extra_delay + cnp_delay * is_cnp(frame->bytes);
        launched_.emplace(frame->start, frame);
    }

    const Epoch& epoch_;
    const size_t beat_bytes_;
    const double cycles_per_byte_, delay_;

    // The sender's.
    Onlooker near_;
    std::shared_ptr<Frame> sending_;
    Frames launched_;
    bool unposted_ = false, shared_ = false;
    Fate fate_{};
    bool held_ = false;  // Until enough is sent to tell a CNP.
    size_t longest_bytes_ = 0;
    double began_ = 0, sent_until_ = 0;
    Cycle room_from_ = 0;

    // Between them.
    alignas(CACHE_LINE_BYTES) SpinLock lock_;
    Frames posted_;
    std::atomic<bool> has_news_{false};

    // The receiver's.
    Onlooker far_;
    Frames flying_;
    std::shared_ptr<Frame> arriving_;
    size_t beat_ = 0;
    double received_until_ = 0;
    Cycle next_arrival_ = NEVER;
};
