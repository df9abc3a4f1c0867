// What surrounds a NIC and not a switch: memory, the time of day and the carrier of each link.
#pragma once

#include "axi.h"
#include "ethernet.h"

struct HostOptions {
    uint64_t ram_bytes;
    Cycle latency;
    double period_ns, tick_ns;
};

class Host {
public:
    Host(const Model& model, uint16_t lanes, const HostOptions& options, const Epoch& epoch, Trace* checks)
        : memory(options.ram_bytes),
          epoch_(epoch),
          options_(options),
          time_(model.pin("time_in")),
          link_up_(model.pin("link_up")) {
        for (uint16_t lane = 0; lane <= lanes; ++lane) {
            std::string bus = lane < lanes ? "m_axi" + std::to_string(lane) : "m_axi_ring";
            AxiSlave slave{memory, options.latency, lane < lanes ? lane : RING_MASTER, checks};
            reads_.emplace_back(model, bus, slave);
            writes_.emplace_back(model, bus, slave);
        }
    }

    void report_to(Recorder* recorder) {
        for (size_t lane = 0; lane + 1 < writes_.size(); ++lane) writes_[lane].recorder = recorder;
    }

    void stall(Stalls like) {
        for (AxiReads& bus : reads_) bus.stall(like);
        for (AxiWrites& bus : writes_) bus.stall(like);
    }

    // The ring bus writes nothing but completions.
    Cycle next_completion() const { return writes_.back().next_urgent(); }
    bool has_completion() const { return writes_.back().landings; }
    bool has_urgent_completion() const { return writes_.back().urgent; }

    bool take_completion() {
        writes_.back().urgent = false;
        return std::exchange(writes_.back().landings, 0);
    }

    // The caller did not count on any that it has yet to be told of.
    void let_pass(const Pass& pass) {
        writes_.back().urgent |= has_completion();
        writes_.back().pass = pass;
    }

    Cycle next_event() const {
        Cycle next = NEVER;
        for (const AxiReads& bus : reads_) next = std::min(next, bus.next_event());
        for (const AxiWrites& bus : writes_) next = std::min(next, bus.next_event());
        return next;
    }

    void drive(Cycle cycle, const std::vector<EthernetPort>& ports) {
        time_.set(static_cast<uint64_t>(std::max(0.0, epoch_.since(cycle)) * options_.period_ns /
                                        options_.tick_ns));
        uint64_t up = 0;
        for (size_t port = 0; port < ports.size(); ++port) up |= ports[port].carrier(cycle) << port;
        carrier_changed_ = up != link_up_.get();
        link_up_.set(up);
        disturbed_ |= carrier_changed_ || !up || epoch_.since(cycle) < 0;
        for (AxiWrites& bus : writes_) bus.drive(cycle);
        for (AxiReads& bus : reads_) bus.drive(cycle);
    }

    bool observe(Cycle cycle) {
        bool moving = carrier_changed_;
        for (AxiWrites& bus : writes_) moving |= bus.observe(cycle);
        for (AxiReads& bus : reads_) moving |= bus.observe(cycle);
        return moving;
    }

    // The monitor's `Clock`, at the start of a cycle.
    void tell_time(Cycle cycle, const std::vector<EthernetPort>& ports, Trace& checks) {
        for (const EthernetPort& port : ports)
            disturbed_ |= port.refused_from < cycle - REFUSAL_NS / options_.period_ns;
        if (cycle < next_clock_) return;
        checks.add({cycle, Kind::CLOCK, std::exchange(disturbed_, false), 0, 0, busy_cycles});
        next_clock_ = cycle + CLOCK_CYCLES;
    }

    Memory memory;
    uint64_t busy_cycles = 0;

private:
    static constexpr Cycle CLOCK_CYCLES = 256, REFUSAL_NS = 100;

    const Epoch& epoch_;
    HostOptions options_;
    Pin time_, link_up_;
    bool carrier_changed_ = false, disturbed_ = false;
    Cycle next_clock_ = 0;
    std::deque<AxiReads> reads_;
    std::deque<AxiWrites> writes_;
};
