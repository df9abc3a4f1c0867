// The library made for each design: its Verilated shell as a Model.
#include "model.h"

#include <optional>

#include "Vshell.h"
#include "Vshell___024root.h"
#include "noise.h"
#if VM_TRACE
#include "waves.h"
#else
struct Waves {
    Waves(Vshell&, const WaveOptions&) {}

    template <class Evaluate>
    void edge(double, Evaluate evaluate) {
        evaluate();
    }
};
#endif

#ifdef BLOCK_RESULT
BLOCK_RESULT Vshell___024root___eval_nba(Vshell___024root*);
#endif

namespace {

struct Context : VerilatedContext {
    explicit Context(int seed) {
        threads(1);
        randReset(2);  // Every register and RAM row starts at random.
        randSeed(seed);
        traceEverOn(VM_TRACE);
    }
};

class ShellModel final : public Model {
public:
    ShellModel(int seed, const WaveOptions& waves) : context_(seed), waves_(shell_, waves) {
#define PIN(name, port) Pin{name, reinterpret_cast<uint8_t*>(&shell_.port), sizeof shell_.port}
        reset = PIN("rst", rst);
        pins = {
#include "pins.inc"
        };
        for (const Pin& pin : pins) std::memset(pin.bytes, 0, pin.size);
#if SCHEDULED
#define RAM(name) \
    {reinterpret_cast<char*>(&shell_.rootp->name), reinterpret_cast<char*>(&shell_.rootp->name + 1)}
        std::vector<Noise::Range> rams{
#include "rams.inc"
        };
        noise_.emplace(rams, seed);
        evaluate(0);  // The first call finds no edge.
#endif
    }

    void tick(Cycle cycle) override {
#ifdef BLOCK_RESULT  // Verilator's loop of events would take longer than many a cycle.
        shell_.rootp->__VnbaTriggered[0] = 1;
        Vshell___024root___eval_nba(shell_.rootp);
#elif SCHEDULED  // A scheduled design takes a cycle at either edge, which saves a call.
        evaluate(!shell_.clk);
#else
        waves_.edge(cycle - 0.5, [this] { evaluate(0); });
        waves_.edge(cycle, [this] { evaluate(1); });
#endif
    }

    // Verilator's destructors find their context through a thread-local pointer.
    ~ShellModel() override { Verilated::threadContextp(&context_); }

private:
    void evaluate(bool clock) {
        shell_.clk = clock;
        shell_.eval();
    }

    Context context_;
    Vshell shell_{&context_, ""};
    Waves waves_;
    std::optional<Noise> noise_;
};

}  // namespace

extern "C" __attribute__((visibility("default"))) Model* create_model(int seed, const WaveOptions& waves) {
    return new ShellModel(seed, waves);
}
