// The faults of one direction of a link. Times here are in cycles since time 0.
#pragma once

#include <algorithm>
#include <cmath>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "random.h"

// In the order of `mrcnic.network.FaultKind`.
enum class FaultKind { BLACKHOLE, DOWN, LOSS, CORRUPT, DUPLICATE, REORDER, SLOW, FLAP, BIT_ERRORS };

constexpr double FCS_BYTES = 4;
constexpr double LONGEST_FRAME_BYTES = 4096 + 256;  // With its FCS.

struct Fault {
    FaultKind kind;
    double from, until;
    double period, down;  // A flap acts for `down` at the start of each period.
    double rate, max_delay, cycles_per_byte;
    uint64_t hits = 0;
    double last_data_drop = -1;

    // The links that it acts on may be on different threads.
    void count_hit() { __atomic_fetch_add(&hits, 1, __ATOMIC_RELAXED); }

    void note_data_drop(double time) {
        static std::mutex mutex;
        std::lock_guard lock(mutex);
        last_data_drop = std::max(last_data_drop, time);
    }

    // When it begins and ceases to act, for the first time that is not over by then.
    std::pair<double, double> span(double time) const {
        if (time >= until) return {INFINITY, INFINITY};
        if (kind != FaultKind::FLAP) return {from, until};
        double count = std::max(0.0, std::floor((time - from) / period) - 1);
        while (from + count * period + down <= time) ++count;
        double begin = from + count * period;
        if (begin >= until) return {INFINITY, INFINITY};
        return {begin, std::min(begin + down, until)};
    }

    double next_edge(double time) const {
        auto [begin, end] = span(time);
        return time < begin ? begin : end;
    }

    bool active(double time) const { return span(time).first <= time; }
    bool drops_carrier() const { return kind == FaultKind::DOWN || kind == FaultKind::FLAP; }
};

// What becomes of one frame.
struct Fate {
    double cycles_per_byte;
    double extra_delay = 0;
    Fault* dropped = nullptr;  // By which.
    bool duplicated = false;
    std::optional<uint64_t> flipped_bit;  // Modulo the frame's length.
    Fault* erring = nullptr;              // Whose bit error follows `good_bits`, if the frame is that long.
    double good_bits = 8 * LONGEST_FRAME_BYTES;

    bool needs_length() const { return flipped_bit || erring; }

    // The receiver's MAC drops a frame with a bit error, for its FCS.
    void learn_length(size_t bytes) {
        if (dropped || !erring || good_bits >= 8 * (bytes + FCS_BYTES)) return;
        dropped = erring;
        erring->count_hit();
    }
};

class Faults {
public:
    explicit Faults(uint64_t seed) : random_(seed) {}

    void add(Fault* fault) { faults_.push_back(fault); }

    bool carrier(double time) const {
        return std::none_of(faults_.begin(), faults_.end(), [time](const Fault* fault) {
            return fault->drops_carrier() && fault->active(time);
        });
    }

    // The first time after this one at which the carrier may change, or infinity.
    double next_carrier_change(double time) const {
        double next = INFINITY;
        for (const Fault* fault : faults_)
            if (fault->drops_carrier()) next = std::min(next, fault->next_edge(time));
        return next;
    }

    // Faults act in the order given. Only a slow link still acts on a frame that is dropped.
    Fate decide(double time, double cycles_per_byte) {
        Fate fate{cycles_per_byte};
        for (Fault* fault : faults_)
            if (fault->active(time) && (!fate.dropped || fault->kind == FaultKind::SLOW) &&
                strike(*fault, fate))
                fault->count_hit();
        return fate;
    }

private:
    bool strike(Fault& fault, Fate& fate) {
        switch (fault.kind) {
            case FaultKind::BLACKHOLE:
            case FaultKind::DOWN:
            case FaultKind::FLAP:
                return (fate.dropped = &fault);
            case FaultKind::LOSS:
                return happens(fault) && (fate.dropped = &fault);
            case FaultKind::CORRUPT:
                if (fate.flipped_bit || !happens(fault)) return false;
                fate.flipped_bit = random_.next();
                return true;
            case FaultKind::DUPLICATE:
                return !fate.duplicated && (fate.duplicated = happens(fault));
            case FaultKind::REORDER:
                fate.extra_delay += random_.fraction() * fault.max_delay;
                return true;
            case FaultKind::SLOW:
                fate.cycles_per_byte = std::max(fate.cycles_per_byte, fault.cycles_per_byte);
                return true;
            case FaultKind::BIT_ERRORS:
                if (double bits = bits_before_error(fault); bits < fate.good_bits) {
                    fate.good_bits = bits;
                    fate.erring = &fault;
                }
                return false;
        }
        return false;
    }

    bool happens(const Fault& fault) { return random_.fraction() < fault.rate; }

    double bits_before_error(const Fault& fault) {
        return fault.rate ? std::log1p(-random_.fraction()) / std::log1p(-fault.rate) : INFINITY;
    }

    Random random_;
    std::vector<Fault*> faults_;
};
