// The far side of the SoC's pins: its clocks, a serial adapter, and a PHY with a gigabit link.
#include <deque>
#include <string>

#include "Vsoc.h"

namespace {

constexpr unsigned GAP_BYTES = 12;
// Times are in units of 1 / 375 MHz.
constexpr unsigned CORE_PERIOD = 5, LINE_PERIOD = 3;

struct Rig {
    VerilatedContext context;
    std::unique_ptr<Vsoc> soc;
    uint64_t now = 0;
    unsigned bit_cycles;

    std::deque<bool> to_uart;
    std::string from_uart;
    unsigned sending_wait = 0, hearing_wait = 0, heard_bits = 0, heard = 0;

    std::deque<unsigned> to_line;
    std::deque<std::string> from_line;
    std::string arriving;

    bool mdc = false;
    unsigned mdio_slot = 0;

    void serial()
    {
        if (!sending_wait--) {
            sending_wait = bit_cycles - 1;
            soc->rx = to_uart.empty() || to_uart.front();
            if (!to_uart.empty())
                to_uart.pop_front();
        }
        if (!heard_bits && !soc->tx) {
            heard_bits = 10;
            hearing_wait = bit_cycles / 2;
        } else if (heard_bits && !hearing_wait--) {
            hearing_wait = bit_cycles - 1;
            heard = heard >> 1 | soc->tx << 9;
            if (!--heard_bits)
                from_uart += char(heard >> 1);
        }
    }

    // Every register reads as ones, after the turnaround's zero.
    void manage()
    {
        mdio_slot = soc->mdio0_oe ? 0 : mdio_slot + (!mdc && soc->mdio0_mdc);
        mdc = soc->mdio0_mdc;
        soc->mdio0_i = mdio_slot != 1;
    }

    void line()
    {
        unsigned halves = soc->to_phy0;

        if (halves >> 4 & 1) {
            // TX_ER spoils the byte, as it would on the wire.
            arriving += char(((halves & 15) | (halves >> 5 & 15) << 4) ^ !(halves >> 9));
        } else if (!arriving.empty()) {
            from_line.push_back(arriving);
            arriving.clear();
        }
        soc->from_phy0 = to_line.empty() ? 0 : to_line.front();
        if (!to_line.empty())
            to_line.pop_front();
    }

    // Nothing acts on a falling edge, so each clock falls with the other's rise where it can.
    void step()
    {
        bool core = now % CORE_PERIOD == 0, lines = now % LINE_PERIOD == 0;

        now++;
        if (!core && !lines)
            return;
        if ((core && soc->clk) || (lines && soc->tx_clk)) {
            soc->clk = soc->tx_clk = soc->rx0_clk = 0;
            soc->eval();
        }
        soc->clk = core;
        soc->tx_clk = soc->rx0_clk = lines;
        soc->eval();
        if (core) {
            soc->rst = now < 200 * CORE_PERIOD;
            serial();
            manage();
        }
        if (lines)
            line();
    }
};

} // namespace

extern "C" {

// It reads the ROM from the working folder. Whatever has no first value starts at random.
Rig *rig_open(unsigned bit_cycles)
{
    Rig *rig = new Rig;

    rig->context.randReset(2);
    rig->context.randSeed(1);
    rig->soc = std::make_unique<Vsoc>(&rig->context);
    rig->bit_cycles = bit_cycles;
    rig->soc->rst = rig->soc->rx = rig->soc->mdio0_i = 1;
    rig->soc->clk = rig->soc->tx_clk = rig->soc->rx0_clk = rig->soc->from_phy0 = 0;
    rig->soc->eval();
    while (rig->soc->rst)
        rig->step();
    rig->from_uart.clear(), rig->from_line.clear(), rig->arriving.clear();
    rig->heard_bits = 0;
    return rig;
}

void rig_close(Rig *rig)
{
    delete rig;
}

void rig_run(Rig *rig, unsigned cycles)
{
    for (unsigned steps = cycles * CORE_PERIOD; steps--;)
        rig->step();
}

void rig_type(Rig *rig, const uint8_t *text, unsigned length)
{
    for (unsigned i = 0; i < length; i++)
        for (unsigned bit = 0; bit < 10; bit++)
            rig->to_uart.push_back((0x200 | text[i] << 1) >> bit & 1);
}

unsigned rig_read(Rig *rig, char *text, unsigned room)
{
    unsigned length = rig->from_uart.copy(text, room);

    rig->from_uart.erase(0, length);
    return length;
}

// Frames have their preamble and FCS.
void rig_send(Rig *rig, const uint8_t *frame, unsigned length)
{
    for (unsigned i = 0; i < length; i++)
        rig->to_line.push_back(0x210 | (frame[i] & 15) | frame[i] >> 4 << 5);
    rig->to_line.insert(rig->to_line.end(), GAP_BYTES, 0);
}

unsigned rig_take(Rig *rig, char *frame, unsigned room)
{
    if (rig->from_line.empty())
        return 0;

    unsigned length = rig->from_line.front().copy(frame, room);

    rig->from_line.pop_front();
    return length;
}
}
