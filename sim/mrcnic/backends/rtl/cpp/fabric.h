// The clock of all nodes.
//
// Each node runs a whole window of cycles, on one of the threads, which keeps its state in that processor's
// caches. No result depends on the threads or on the window, which is shorter than any link, so nothing sent
// in it arrives in it, and shorter than a memory write, so every completion is foreseen and the window ends
// with it.
#pragma once

#include <exception>

#include "crew.h"
#include "node.h"
#include "plug.h"

// `library.py` declares these values.
enum class Goal { COMPLETION, QUIET, REGISTERS };
enum class Outcome { REACHED, OUT_OF_TIME, PAUSED };

class Fabric {
public:
    explicit Fabric(const HostOptions& options) : options_(options), window_(options.latency + 1) {}

    void add_node(const NodeOptions& options) {
        nodes.emplace_back(options, options_, epoch, roster_.add_node());
        took_.emplace_back();
    }

    // Time 0. The outages to come are now foreseen.
    void start() {
        epoch.origin = now;
        for (Node& node : nodes) node.bell.ring();
    }

    RegisterMaster& access(int node) {
        nodes[node].bell.ring();
        return nodes[node].registers;
    }

    // Fills `hosts` with those that got a completion since the last call, and returns how many they are.
    int take_completions(int* hosts) {
        int count = 0;
        for (int index : roster_.nodes)
            if (nodes[index].host && nodes[index].host->take_completion()) hosts[count++] = index;
        std::sort(hosts, hosts + count);
        return count;
    }

    void add_link(EthernetPort& a, EthernetPort& b, double cycles_per_byte, double delay_to_a,
                  double delay_to_b, uint64_t seed) {
        if (a.beat_bytes() != b.beat_bytes())
            throw std::runtime_error("a link joins ports of different widths");
        Wire& to_a = wires.emplace_back(epoch, a.beat_bytes(), cycles_per_byte, delay_to_a, seed);
        Wire& to_b = wires.emplace_back(epoch, a.beat_bytes(), cycles_per_byte, delay_to_b, ~seed);
        a.connect(&to_a, &to_b);
        b.connect(&to_b, &to_a);
        window_ = std::min({window_, to_a.lookahead(), to_b.lookahead()});
    }

    // Pauses now and then, so that Python can take the traces and see a Ctrl-C.
    Outcome run(Goal goal, Cycle until) {
        for (Cycle clocked = 0; !reached(goal);) {
            if (clocked > PAUSE_CYCLES || backlog_ > PAUSE_BYTES) {
                backlog_ = 0;
                return Outcome::PAUSED;
            }
            Cycle from = next_event();
            if (from >= until) {
                if (until != NEVER) now = std::max(now, until);
                return Outcome::OUT_OF_TIME;
            }
            clocked += run_window(from, window_end(goal, from, until));
        }
        return Outcome::REACHED;
    }

    int threads = 1;
    Cycle now = 0;
    uint64_t evaluations = 0;  // Each cycle of each node, and each look at a node that had none to run.
    Epoch epoch;
    std::deque<Node> nodes;
    std::deque<Wire> wires;  // Two for each link.
    std::deque<Fault> faults;
    std::deque<Plug> plugs;

private:
    static constexpr Cycle PAUSE_CYCLES = 50'000;
    static constexpr size_t PAUSE_BYTES = 4 << 20;
    static constexpr Cycle LEAST_SHARED_CYCLES =
        32;  // Of all the nodes in a window. Fewer take less than a hand-over.

    struct Turn {
        int node;
        Cycle clocked = 0;
        std::exception_ptr failure;
    };

    // Returns the cycles that were clocked. The roster grows meanwhile, but by nodes that are due afterwards.
    Cycle run_window(Cycle from, Cycle to) {
        turns_.clear();
        for (int node : roster_.nodes) turns_.push_back({node});
        int count = turns_.size();
        bool shared = threads > 1 && count > 1 && count * (to - from) >= LEAST_SHARED_CYCLES;
        // Switches take longest, so they go first. With a thread for each node, the caller takes the longest.
        std::sort(turns_.begin(), turns_.end(), [&](const Turn& a, const Turn& b) {
            return shared && count <= threads ? took_[a.node] > took_[b.node] : a.node > b.node;
        });
        auto take_turn = [&](int place) {
            Turn& turn = turns_[place];
            try {
                turn.clocked = nodes[turn.node].run(from, to);
            } catch (...) {
                turn.failure = std::current_exception();
            }
        };
        if (shared)
            crew_.share(count, first_turns(), [&](int place) {
                auto began = std::chrono::steady_clock::now();
                take_turn(place);
                took_[turns_[place].node] = std::chrono::steady_clock::now() - began;
            });
        else
            for (int place = 0; place < count; ++place) take_turn(place);

        Cycle clocked = 0, last_cycle = now - 1;
        std::pair<Cycle, int> failed_at{NEVER, 0};
        std::exception_ptr first_failure;
        for (const Turn& turn : turns_) {
            Node& node = nodes[turn.node];
            clocked += turn.clocked;
            evaluations += std::max<Cycle>(turn.clocked, 1);
            backlog_ += node.checks.growth() + node.capture.growth();
            last_cycle = std::max(last_cycle, node.last_cycle);
            if (turn.failure && std::pair(node.last_cycle, turn.node) < failed_at) {
                failed_at = {node.last_cycle, turn.node};
                first_failure = turn.failure;
            }
        }
        if (first_failure) std::rethrow_exception(first_failure);
        now = last_cycle + 1;
        return clocked;
    }

    // Equal shares of the time. A node then mostly stays with one thread, and in its processor's caches.
    std::vector<int> first_turns() const {
        std::chrono::nanoseconds total{}, before{};
        for (const Turn& turn : turns_) total += took_[turn.node];
        std::vector<int> firsts{0};
        for (size_t place = 0; place < turns_.size(); before += took_[turns_[place++].node]) {
            auto middle = before + took_[turns_[place].node] / 2;
            if (place && middle * threads > total * firsts.size()) firsts.push_back(place);
        }
        firsts.resize(threads);
        return firsts;
    }

    bool reached(Goal goal) const {
        auto at_rest = [this](int index) { return nodes[index].next_movement(now) == NEVER; };
        if (goal == Goal::QUIET) return std::all_of(roster_.nodes.begin(), roster_.nodes.end(), at_rest);
        bool completed = false, accessing = false;
        for (int index : roster_.nodes) {
            const Node& node = nodes[index];
            if (node.registers.stuck(now))
                throw std::runtime_error(node.name + " does not answer a register access");
            completed |= node.host && node.host->has_urgent_completion();
            accessing |= node.registers.busy();
        }
        return goal == Goal::COMPLETION ? completed : !accessing;
    }

    // Also takes off the roster each node that has none, and no completion to report.
    Cycle next_event() {
        Cycle next = NEVER;
        roster_.dismiss_if([&](int index) {
            const Node& node = nodes[index];
            Cycle own = node.next_event(now);
            next = std::min(next, own);
            return own == NEVER && !(node.host && node.host->has_completion());
        });
        return next;
    }

    Cycle window_end(Goal goal, Cycle from, Cycle until) const {
        Cycle last = std::min(from + window_, until) - 1, accessing = 1;
        for (int index : roster_.nodes) {
            const Node& node = nodes[index];
            if (node.host && goal == Goal::COMPLETION) last = std::min(last, node.host->next_completion());
            accessing = std::max(accessing, node.registers.cycles_needed());
        }
        return goal == Goal::REGISTERS ? std::min(last + 1, from + accessing) : last + 1;
    }

    HostOptions options_;
    Cycle window_;
    Roster roster_;
    size_t backlog_ = 0;  // What the traces have grown by since the last pause.
    std::vector<Turn> turns_;
    std::vector<std::chrono::nanoseconds> took_;  // Each node's last shared turn.
    Crew crew_;
};
