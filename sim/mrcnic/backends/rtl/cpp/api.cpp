// The harness library. `library.py` reads its prototypes from this file.
// A function that can fail returns a `const char*`: a message, or null.
#include "fabric.h"

namespace {

template <class Action>
const char* attempt(Action action) {
    static thread_local std::string message;
    try {
        action();
        return nullptr;
    } catch (const std::bad_alloc&) {
        return "out of memory";
    } catch (const std::exception& error) {
        message = error.what();
        return message.c_str();
    }
}

Memory& memory_of(Fabric* fabric, int host) { return fabric->nodes[host].host->memory; }

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

Fabric* create(uint64_t ram_bytes, Cycle latency, double period_ns, double tick_ns) {
    return new Fabric({ram_bytes, latency, period_ns, tick_ns});
}

void destroy(Fabric* fabric) { delete fabric; }

void set_threads(Fabric* fabric, int threads) { fabric->threads = threads; }

const char* add_node(Fabric* fabric, const NodeOptions* options) {
    return attempt([&] { fabric->add_node(*options); });
}

const char* add_tap(Fabric* fabric, int node, const char* valid, const char* data) {
    return attempt([&] { fabric->nodes[node].add_tap(valid, data); });
}

const char* add_link(Fabric* fabric, int node_a, int port_a, int node_b, int port_b, double cycles_per_byte,
                     double delay_to_a, double delay_to_b, uint64_t seed) {
    return attempt([&] {
        EthernetPort &a = fabric->nodes.at(node_a).ports.at(port_a),
                     &b = fabric->nodes.at(node_b).ports.at(port_b);
        fabric->add_link(a, b, cycles_per_byte, delay_to_a, delay_to_b, seed);
    });
}

// Those that leave the first end of that link, or with `back` the second.
void delay_cnps(Fabric* fabric, int link, bool back, double delay) {
    fabric->wires[2 * link + !back].cnp_delay = delay;
}

void add_fault(Fabric* fabric, FaultKind kind, double from, double until, double period, double down,
               double rate, double max_delay, double cycles_per_byte) {
    fabric->faults.push_back({kind, from, until, period, down, rate, max_delay, cycles_per_byte});
}

const char* place_fault(Fabric* fabric, int fault, int link) {
    return attempt([&] {
        for (int wire : {2 * link, 2 * link + 1}) fabric->wires.at(wire).faults.add(&fabric->faults[fault]);
    });
}

const char* add_plug(Fabric* fabric, int node, int port, double cycles_per_byte) {
    return attempt(
        [&] { fabric->plugs.emplace_back(fabric->epoch, fabric->nodes.at(node), port, cycles_per_byte); });
}

void plug_send(Fabric* fabric, int plug, const uint8_t* bytes, size_t length, bool bad) {
    fabric->plugs[plug].send(fabric->now, bytes, length, bad);
}

const uint8_t* plug_take(Fabric* fabric, int plug, size_t* length, double* start) {
    const Frame* frame = fabric->plugs[plug].take(fabric->now);
    if (!frame) return nullptr;
    *length = frame->bytes.size();
    *start = frame->start;
    return frame->bytes.data();
}

void plug_carrier(Fabric* fabric, int plug, bool up) { fabric->plugs[plug].set_carrier(up); }

void plug_ready(Fabric* fabric, int plug, bool ready) { fabric->plugs[plug].set_ready(ready); }

const char* run(Fabric* fabric, Goal goal, Cycle until, Outcome* outcome) {
    return attempt([&] { *outcome = fabric->run(goal, until); });
}

Cycle now(Fabric* fabric) { return fabric->now; }

void start(Fabric* fabric) { fabric->start(); }

int take_completions(Fabric* fabric, int* hosts) { return fabric->take_completions(hosts); }

void let_pass(Fabric* fabric, int host, size_t count, const uint8_t* bits) {
    Pass pass{count};
    std::memcpy(pass.bits.data(), bits, pass.bits.size());
    fabric->nodes[host].host->let_pass(pass);
}

uint64_t evaluations(Fabric* fabric) { return fabric->evaluations; }

void start_profile() { Profile::start(); }

// The share of the CPU time since `start_profile` that was inside the models.
double stop_profile() {
    Profile::stop();
    return Profile::samples[1] / std::max<double>(1, Profile::samples[0] + Profile::samples[1]);
}

const uint8_t* take_trace(Fabric* fabric, int node, bool capture, size_t* length) {
    const Bytes& records = (capture ? fabric->nodes[node].capture : fabric->nodes[node].checks).take();
    *length = records.size();
    return records.data();
}

const char* add_recorder(Fabric* fabric, int node, const RecorderOptions* options) {
    return attempt([&] { fabric->nodes[node].add_recorder(*options, fabric->epoch); });
}

const void* take_tracks(Fabric* fabric, int node, size_t* length) {
    const std::string& packed = fabric->nodes[node].recorder->finish();
    *length = packed.size();
    return packed.data();
}

void end_captures(Fabric* fabric) {
    for (Node& node : fabric->nodes) node.capture.abandon_unfinished();
}

void post_write(Fabric* fabric, int node, uint32_t address, uint32_t value) {
    fabric->access(node).write(address, value);
}

void post_read(Fabric* fabric, int node, uint32_t address) { fabric->access(node).read(address); }

uint32_t value_read(Fabric* fabric, int node) { return fabric->nodes[node].registers.value_read; }

void write_memory(Fabric* fabric, int host, uint64_t address, const uint8_t* bytes, size_t length) {
    memory_of(fabric, host).write(address, bytes, length);
}

void read_memory(Fabric* fabric, int host, uint64_t address, uint8_t* bytes, size_t length) {
    memory_of(fabric, host).read(address, bytes, length);
}

uint8_t* page(Fabric* fabric, int host, uint64_t address) { return memory_of(fabric, host).page(address); }

void add_source(Fabric* fabric, int host, uint64_t address, uint64_t length, uint64_t seed) {
    memory_of(fabric, host).sources.try_emplace(address, length, seed);
}

void add_sink(Fabric* fabric, int host, uint64_t address, uint64_t length, uint64_t seed) {
    memory_of(fabric, host).sinks.try_emplace(address, length, seed);
}

void remove_buffer(Fabric* fabric, int host, uint64_t address) {
    memory_of(fabric, host).sources.erase(address);
    memory_of(fabric, host).sinks.erase(address);
}

// Its owner is called from one thread only.
void attach(Fabric* fabric, int host, Outside outside) {
    memory_of(fabric, host).outside = outside;
    fabric->threads = 1;
}

void stall_memory(Fabric* fabric, int host, double share, Cycle longest, uint64_t seed) {
    fabric->nodes[host].host->stall({share, longest, seed});
}

void set_bad_byte(Fabric* fabric, int host, uint64_t address, bool bad) {
    std::set<uint64_t>& bytes = memory_of(fabric, host).bad_bytes;
    if (bad)
        bytes.insert(address);
    else
        bytes.erase(address);
}

uint64_t missing_bytes(Fabric* fabric, int host, uint64_t sink) {
    return memory_of(fabric, host).sinks.at(sink).missing_bytes();
}

uint64_t wrong_bytes(Fabric* fabric, int host, uint64_t sink) {
    return memory_of(fabric, host).sinks.at(sink).wrong_bytes;
}

uint64_t stray_bytes(Fabric* fabric, int host) { return memory_of(fabric, host).stray_bytes; }

uint64_t fault_hits(Fabric* fabric, int fault) { return fabric->faults[fault].hits; }

// Negative if there was none.
double last_data_drop(Fabric* fabric, int fault) { return fabric->faults[fault].last_data_drop; }

uint64_t frames_lost(Fabric* fabric) {
    uint64_t total = 0;
    for (const Wire& wire : fabric->wires) total += wire.frames_lost;
    return total;
}

}  // extern "C"
#pragma GCC visibility pop
