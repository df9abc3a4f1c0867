// The master of a design's register bus. It makes one access at a time, in the order given.
#pragma once

#include <deque>

#include "trace.h"

class RegisterMaster {
public:
    RegisterMaster(const Model& model, Trace* checks)
        : checks_(checks),
          write_address_(model, "aw", "addr"),
          write_data_(model, "w", "data"),
          written_(model, "b", "resp"),
          read_address_(model, "ar", "addr"),
          read_data_(model, "r", "data") {
        model.pin("s_axil_wstrb").set(0xF);
        written_.ready.drive(true);
        read_data_.ready.drive(true);
    }

    void write(uint32_t address, uint32_t value) { accesses_.push_back({address, value, true}); }
    void read(uint32_t address) { accesses_.push_back({address, 0, false}); }
    bool busy() const { return !accesses_.empty(); }
    Cycle cycles_needed() const { return accesses_.size(); }  // At the least.

    // Whether an access has gone unanswered for so long that it never will be.
    bool stuck(Cycle cycle) const { return begun_ && cycle - began_ > PATIENCE_CYCLES; }

    void drive(Cycle cycle) {
        if (busy() && !begun_) {
            const Access& access = accesses_.front();
            (access.is_write ? write_address_ : read_address_).offer(access.address);
            if (access.is_write) write_data_.offer(access.value);
            uint64_t both = uint64_t{access.address} << 32 | access.value;
            if (access.is_write && checks_) checks_->add({cycle, Kind::REGISTER, false, 0, 0, both});
            begun_ = true;
            began_ = cycle;
        }
        if (begun_)
            for (Channel* channel : {&write_address_, &write_data_, &read_address_})
                channel->valid.drive(channel->offering);
    }

    bool observe(Cycle cycle) {
        if (!begun_) return false;
        for (Channel* channel : {&write_address_, &write_data_, &read_address_})
            channel->offering &= !channel->ready.high();
        if (read_data_.valid.high()) value_read = read_data_.payload.get();
        if (written_.valid.high() && checks_) checks_->add({cycle, Kind::ANSWER});
        if (read_data_.valid.high() || written_.valid.high()) {
            accesses_.pop_front();
            begun_ = false;
        }
        return true;
    }

    uint32_t value_read = 0;

private:
    static constexpr Cycle PATIENCE_CYCLES = 1 << 20;

    struct Access {
        uint32_t address, value;
        bool is_write;
    };

    struct Channel {
        Channel(const Model& model, const std::string& letters, const char* field)
            : valid(model.pin("s_axil_" + letters + "valid")),
              ready(model.pin("s_axil_" + letters + "ready")),
              payload(model.pin("s_axil_" + letters + field)) {}

        void offer(uint32_t value) {
            payload.set(value);
            offering = true;
        }

        Pin valid, ready, payload;
        bool offering = false;
    };

    Trace* checks_;
    Channel write_address_, write_data_, written_, read_address_, read_data_;
    std::deque<Access> accesses_;
    bool begun_ = false;
    Cycle began_ = 0;
};
