// The memory behind one AXI4 master: a beat a cycle each way and a fixed latency per burst, unless it stalls.
#pragma once

#include <optional>
#include <utility>

#include "memory.h"
#include "recorder.h"
#include "trace.h"

constexpr uint64_t RESPONSE_OKAY = 0, RESPONSE_SLAVE_ERROR = 2, RESPONSE_DECODE_ERROR = 3;
constexpr uint64_t BURST_BOUNDARY_BYTES = 4096;
constexpr uint16_t RING_MASTER = 0xFFFF;

// One channel's time, cut into spells of 1 to `longest` cycles. It stalls for that share of them.
class Stalls {
public:
    Stalls(double share, Cycle longest, uint64_t seed) : share_(share), longest_(longest), random_(seed) {}

    bool at(Cycle cycle) {
        if (cycle >= spell_end_) {
            stalled_ = random_.fraction() < share_;
            spell_end_ = cycle + 1 + random_.next() % longest_;
        }
        return stalled_;
    }

    Stalls another() { return {share_, longest_, random_.next()}; }

private:
    double share_;
    Cycle longest_, spell_end_ = 0;
    Random random_;
    bool stalled_ = false;
};

struct AxiSlave {
    Memory& memory;
    Cycle latency;
    uint16_t master;
    Trace* checks;
};

struct Burst {
    uint64_t address;
    size_t length;  // In bytes.
    Cycle due;
};

class AddressChannel {
public:
    AddressChannel(const Model& model, const std::string& name)
        : valid(model.pin(name + "valid")),
          ready(model.pin(name + "ready")),
          address_(model.pin(name + "addr")),
          length_(model.pin(name + "len")) {
        ready.drive(true);
    }

    bool moves() const { return valid.high() && ready.high(); }

    Burst take(size_t beat_bytes, Cycle due) const {
        Burst burst{address_.get(), (length_.get() + 1) * beat_bytes, due};
        if (burst.address % beat_bytes ||
            burst.address % BURST_BOUNDARY_BYTES + burst.length > BURST_BOUNDARY_BYTES)
            throw std::runtime_error(std::string(address_.name) +
                                     " is unaligned or crosses a 4 KiB boundary");
        return burst;
    }

    const Pin valid, ready;

private:
    Pin address_, length_;
};

// A burst is read as its first beat is offered. It is refused if one of its beats has no readable byte.
// A bad byte spoils its own beat; on the ring bus its whole burst, since the model judges WQEs by the burst.
class AxiReads : AxiSlave {
public:
    AxiReads(const Model& model, const std::string& bus, const AxiSlave& slave)
        : AxiSlave(slave),
          addresses_(model, bus + "_ar"),
          valid_(model.pin(bus + "_rvalid")),
          ready_(model.pin(bus + "_rready")),
          data_(model.pin(bus + "_rdata")),
          response_(model.pin(bus + "_rresp")),
          last_(model.pin(bus + "_rlast")) {}

    Cycle next_event() const { return waiting_.empty() ? NEVER : waiting_.front().due; }

    void stall(Stalls& like) { stalls_ = Channels{like.another(), like.another()}; }

    void drive(Cycle cycle) {
        if (stalls_ && withholds(cycle)) return valid_.drive(false);
        if (offset_ == bytes_.size() && next_event() <= cycle) begin_burst(cycle);
        valid_.drive(offset_ < bytes_.size());
        if (!valid_.high()) return;
        if (!bad_beats_.empty()) response_.set(bad_beats_[offset_ / data_.size] * RESPONSE_SLAVE_ERROR);
        std::memcpy(data_.bytes, &bytes_[offset_], data_.size);
        last_.drive(offset_ + data_.size == bytes_.size());
    }

    bool observe(Cycle cycle) {
        if (addresses_.moves()) waiting_.push_back(addresses_.take(data_.size, cycle + latency));
        if (!valid_.high()) return addresses_.valid.high() || (stalls_ && offset_ < bytes_.size());
        offering_ = !ready_.high();
        if (!offering_) offset_ += data_.size;
        return true;
    }

private:
    struct Channels {
        Stalls address, data;
    };

    bool withholds(Cycle cycle) {
        addresses_.ready.drive(!stalls_->address.at(cycle));
        return !offering_ && stalls_->data.at(cycle);
    }

    void begin_burst(Cycle cycle) {
        Burst burst = waiting_.front();
        waiting_.pop_front();
        bytes_.assign(burst.length, 0);
        offset_ = 0;
        bool error = false;
        if (memory.read(burst.address, bytes_.data(), burst.length) != burst.length)
            for (size_t at = 0; at < burst.length; at += data_.size)
                error |= !memory.read(burst.address + at, &bytes_[at], data_.size);
        response_.set(error ? RESPONSE_DECODE_ERROR : RESPONSE_OKAY);
        bad_beats_.clear();
        if (!error && memory.is_bad(burst.address, burst.length)) {
            error = true;
            for (size_t at = 0; at < burst.length; at += data_.size)
                bad_beats_.push_back(master == RING_MASTER || memory.is_bad(burst.address + at, data_.size));
        }
        if (checks)
            checks->add({cycle, Kind::MEMORY_READ, error, master, 0, burst.address}, bytes_.data(),
                        burst.length);
    }

    AddressChannel addresses_;
    Pin valid_, ready_, data_, response_, last_;
    std::deque<Burst> waiting_;
    Bytes bytes_;
    size_t offset_ = 0;
    bool offering_ = false;
    Bytes bad_beats_;  // A flag for each beat of the burst, unless none is bad.
    std::optional<Channels> stalls_;
};

// How many more completions may land without the caller being told at once, if they have none of these bits.
struct Pass {
    static constexpr size_t ENTRY_BYTES = 16;

    bool admits(const Bytes& entries) {
        bool plain = entries.size() % ENTRY_BYTES == 0 && entries.size() / ENTRY_BYTES <= count;
        for (size_t at = 0; plain && at < entries.size(); ++at) plain = !(entries[at] & bits[at % ENTRY_BYTES]);
        count = plain ? count - entries.size() / ENTRY_BYTES : 0;
        return plain;
    }

    size_t count = 0;
    std::array<uint8_t, ENTRY_BYTES> bits{};
};

// A burst lands one latency after its address and last beat, and is answered from then on.
class AxiWrites : AxiSlave {
public:
    AxiWrites(const Model& model, const std::string& bus, const AxiSlave& slave)
        : AxiSlave(slave),
          addresses_(model, bus + "_aw"),
          valid_(model.pin(bus + "_wvalid")),
          ready_(model.pin(bus + "_wready")),
          data_(model.pin(bus + "_wdata")),
          strobes_(model.pin(bus + "_wstrb")),
          last_(model.pin(bus + "_wlast")),
          answering_(model.pin(bus + "_bvalid")),
          answered_(model.pin(bus + "_bready")),
          response_(model.pin(bus + "_bresp")) {
        ready_.drive(true);
    }

    Cycle next_event() const { return flying_.empty() ? NEVER : flying_.front().due; }

    // The same, without the writes that may pass.
    Cycle next_urgent() const {
        Pass left = pass;
        for (const Write& write : flying_)
            if (!left.admits(write.bytes)) return write.due;
        return NEVER;
    }

    void stall(Stalls& like) { stalls_ = Channels{like.another(), like.another(), like.another()}; }

    void drive(Cycle cycle) {
        for (; next_event() <= cycle; flying_.pop_front(), ++landings) {
            Write& write = flying_.front();
            urgent |= !pass.admits(write.bytes);
            if (memory.is_bad(write.address, write.bytes.size()))
                write.response = RESPONSE_SLAVE_ERROR;
            else if (!memory.write(write.address, write.bytes.data(), write.bytes.size()))
                write.response = RESPONSE_DECODE_ERROR;
            else if (recorder)
                recorder->placed(cycle, write.bytes.size());
            landed_.push_back(std::move(write));
        }
        if (stalls_ && withholds(cycle)) return answering_.drive(false);
        if (offering_) return;
        answering_.drive(offering_ = !landed_.empty());
        if (!offering_) return;
        const Write& write = landed_.front();
        response_.set(write.response);
        RecordHeader header{cycle, Kind::MEMORY_WRITE, write.response != RESPONSE_OKAY, master, 0, write.address};
        if (checks) checks->add(header, write.bytes.data(), write.bytes.size());
        landed_.pop_front();
    }

    bool observe(Cycle cycle) {
        if (addresses_.moves()) announced_.push_back(addresses_.take(data_.size, NEVER));
        if (valid_.high() && ready_.high()) take_beat();
        if (!announced_.empty() && !unaddressed_.empty()) launch(cycle);
        offering_ &= !answered_.high();
        return valid_.high() || addresses_.valid.high() || answering_.high() || (stalls_ && !landed_.empty());
    }

    uint64_t landings = 0;
    bool urgent = false;  // One of those could not pass.
    Pass pass;
    Recorder* recorder = nullptr;

private:
    // The strobed bytes of a burst. Until it is launched, `address` is their offset in it.
    struct Write {
        uint64_t address = 0;
        Bytes bytes;
        size_t burst_length = 0;
        Cycle due = NEVER;
        uint64_t response = RESPONSE_OKAY;
    };

    struct Channels {
        Stalls address, data, response;
    };

    bool withholds(Cycle cycle) {
        addresses_.ready.drive(!stalls_->address.at(cycle));
        ready_.drive(!stalls_->data.at(cycle));
        return !offering_ && stalls_->response.at(cycle);
    }

    void take_beat() {
        if (uint64_t strobes = strobes_.get()) {
            size_t first = __builtin_ctzll(strobes), run = strobes >> first;
            if (filling_.bytes.empty()) {
                filling_.address = filling_.burst_length + first;
                if (!last_.high()) filling_.bytes.reserve(BURST_BOUNDARY_BYTES);
            }
            if (run & (run + 1) || filling_.address + filling_.bytes.size() != filling_.burst_length + first)
                throw std::runtime_error(std::string(strobes_.name) + " leaves a hole in a burst");
            const uint8_t* from = data_.bytes + first;
            filling_.bytes.insert(filling_.bytes.end(), from, from + __builtin_popcountll(run));
            fetch_ahead(filling_.bytes, filling_.bytes.size());
        }
        filling_.burst_length += data_.size;
        if (last_.high()) unaddressed_.push_back(std::exchange(filling_, {}));
    }

    void launch(Cycle cycle) {
        Write& write = unaddressed_.front();
        if (write.burst_length != announced_.front().length)
            throw std::runtime_error(std::string(last_.name) + " does not match the burst's length");
        write.address += announced_.front().address;
        write.due = cycle + latency;
        flying_.push_back(std::move(write));
        unaddressed_.pop_front();
        announced_.pop_front();
    }

    AddressChannel addresses_;
    Pin valid_, ready_, data_, strobes_, last_, answering_, answered_, response_;
    Write filling_;
    std::deque<Burst> announced_;
    std::deque<Write> unaddressed_, flying_, landed_;
    bool offering_ = false;
    std::optional<Channels> stalls_;
};
