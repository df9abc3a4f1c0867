// One NIC or switch and everything that touches its pins. Its clock stops while it has nothing to do.
#pragma once

#include "axi_lite.h"
#include "host.h"
#include "profile.h"

// `library.py` declares this layout.
struct NodeOptions {
    ModelFactory create;
    const char* name;
    const char* wave_path;
    double waves_from_ns, waves_until_ns;
    int32_t seed, ports, lanes;
    bool is_host, check, capture, record_pins, waves_of_setup;
};

class Node {
public:
    Node(const NodeOptions& options, const HostOptions& host_options, const Epoch& epoch, Roster::Bell bell)
        : name(options.name),
          bell(bell),
          model(reset(options.create(options.seed,
                                     {options.wave_path, options.waves_from_ns, options.waves_until_ns,
                                      host_options.period_ns, options.waves_of_setup, &epoch.origin}))),
          registers(*model, options.check && options.is_host ? &checks : nullptr),
          idle_(model->pin("idle")),
          record_pins_(options.record_pins),
          monitored_(options.check && options.is_host) {
        Trace* checking = options.check ? &checks : nullptr;
        for (int port = 0; port < options.ports; ++port)
            ports.emplace_back(*model, port, bell, checking, options.capture ? &capture : nullptr);
        if (options.is_host) host.emplace(*model, options.lanes, host_options, epoch, checking);
        if (!host) switch_link_up_ = model->pin("link_up");
        bell.ring();
    }

    void add_tap(const char* valid, const char* data) {
        taps_.push_back({model->pin(valid), model->pin(data)});
    }

    void add_recorder(const RecorderOptions& options, const Epoch& epoch) {
        recorder.emplace(options, *model, epoch.origin);
        for (EthernetPort& port : ports) port.report_to(&*recorder);
        if (host) host->report_to(&*recorder);
    }

    // The first cycle from `now` in which the clock must run.
    Cycle next_event(Cycle now) const {
        Cycle next = next_movement(now);
        if (next > now)
            for (const EthernetPort& port : ports)
                next = std::min(next, port.next_carrier_change(last_cycle));
        return std::max(next, now);
    }

    // The same, without the outages to come.
    Cycle next_movement(Cycle now) const {
        if (quiet_cycles_ < LINGER_CYCLES || registers.busy()) return now;
        Cycle next = host ? host->next_event() : NEVER;
        for (const EthernetPort& port : ports) next = std::min(next, port.next_event());
        return std::max(next, now);
    }

    // Starts the clock, for an input that has changed.
    void wake() {
        quiet_cycles_ = 0;
        bell.ring();
    }

    // Returns the cycles for which the clock ran.
    Cycle run(Cycle from, Cycle to) try {
        Cycle clocked = 0;
        for (Cycle cycle = next_event(from); cycle < to; cycle = next_event(cycle + 1), ++clocked)
            step(cycle);
        for (EthernetPort& port : ports) port.end_window();
        return clocked;
    } catch (const std::runtime_error& error) {
        throw std::runtime_error(name + " in cycle " + std::to_string(last_cycle) + ": " + error.what());
    }

    const std::string name;
    const Roster::Bell bell;
    const std::unique_ptr<Model> model;
    RegisterMaster registers;
    std::vector<EthernetPort> ports;
    std::optional<Host> host;
    std::optional<Recorder> recorder;
    Trace checks, capture;
    Cycle last_cycle = -1;

private:
    static constexpr Cycle RESET_CYCLES = 2;
    // The clock runs on for this long, so that the last inputs reach `idle` and every register.
    static constexpr int LINGER_CYCLES = 8;

    struct Tap {
        Pin valid, data;
    };

    static Model* reset(Model* model) {
        model->reset.drive(true);
        for (Cycle cycle = -RESET_CYCLES; cycle < 0; ++cycle) model->tick(cycle);
        model->reset.drive(false);
        return model;
    }

    void step(Cycle cycle) {
        last_cycle = cycle;
        if (monitored_) host->tell_time(cycle, ports, checks);
        registers.drive(cycle);
        for (EthernetPort& port : ports) port.drive(cycle);
        if (host) host->drive(cycle, ports);
        if (switch_link_up_) drive_carriers(cycle);

        Profile::note(true);
        model->tick(cycle);
        Profile::note(false);

        for (uint16_t index = 0; index < taps_.size(); ++index)
            if (const Tap& tap = taps_[index]; tap.valid.high())
                checks.add({cycle, Kind::TAP, false, index}, tap.data.bytes, tap.data.size);
        if (recorder) recorder->observe(cycle);
        bool moving = registers.observe(cycle);
        for (EthernetPort& port : ports) moving |= port.observe(cycle);
        if (host) moving |= host->observe(cycle);
        if (monitored_) host->busy_cycles += moving || host->next_event() != NEVER;
        quiet_cycles_ = moving || !idle_.high() ? 0 : std::min(quiet_cycles_ + 1, LINGER_CYCLES);
        if (record_pins_) record_pins(cycle);
    }

    void drive_carriers(Cycle cycle) {
        for (size_t port = 0; port < ports.size(); ++port) {
            uint8_t& levels = switch_link_up_->bytes[port / 8];
            if (ports[port].carrier(cycle) == (levels >> port % 8 & 1)) continue;
            levels ^= 1 << port % 8;
            quiet_cycles_ = 0;
        }
    }

    void record_pins(Cycle cycle) {
        Bytes levels;
        for (const Pin& pin : model->pins) levels.insert(levels.end(), pin.bytes, pin.bytes + pin.size);
        capture.add({cycle, Kind::PINS}, levels.data(), levels.size());
    }

    Pin idle_;
    std::optional<Pin> switch_link_up_;  // A NIC's is driven by its host.
    bool record_pins_, monitored_;
    std::vector<Tap> taps_;
    int quiet_cycles_ = 0;
};
