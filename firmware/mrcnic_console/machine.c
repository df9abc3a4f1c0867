#include "machine.h"

#include <stdio.h>

#include <generated/csr.h>
#include <generated/mem.h>
#include <liblitedram/sdram.h>

#define UART_RECEIVED 2u
#define TYPED_BYTES 1024u

uint8_t *const machine_dram = (uint8_t *)MAIN_RAM_BASE;

static void write_words(struct nic_bus *bus, uint32_t offset, const uint32_t *words, unsigned count)
{
    (void)bus;
    __asm__ volatile("" ::: "memory"); /* The CPU itself keeps its accesses in order. */
    for (volatile uint32_t *to = (uint32_t *)(NIC_BASE + offset); count--;)
        *to++ = *words++;
}

static void read_words(struct nic_bus *bus, uint32_t offset, uint32_t *words, unsigned count)
{
    (void)bus;
    for (volatile uint32_t *from = (uint32_t *)(NIC_BASE + offset); count--;)
        *words++ = *from++;
}

struct nic_bus machine_bus = {write_words, read_words};

static uint8_t typed[TYPED_BYTES];
static unsigned typed_in, typed_out;

/* What finds no room is dropped, but `INTERRUPT_KEY` makes room. */
static void listen(void)
{
    for (; !uart_rxempty_read(); uart_ev_pending_write(UART_RECEIVED)) {
        uint8_t key = (uint8_t)uart_rxtx_read();

        if (key == INTERRUPT_KEY)
            typed_out = typed_in;
        if (typed_in - typed_out < TYPED_BYTES)
            typed[typed_in++ % TYPED_BYTES] = key;
    }
}

int machine_key(void)
{
    listen();
    return typed_out == typed_in ? -1 : typed[typed_out++ % TYPED_BYTES];
}

bool machine_interrupted(void)
{
    listen();
    return typed_out != typed_in && typed[typed_out % TYPED_BYTES] == INTERRUPT_KEY && machine_key();
}

static int put(char character, FILE *file)
{
    if (character == '\n')
        put('\r', file);
    do
        listen();
    while (uart_txfull_read());
    uart_rxtx_write((uint8_t)character);
    return (uint8_t)character;
}

static FILE serial = FDEV_SETUP_STREAM(put, NULL, NULL, _FDEV_SETUP_WRITE);
FILE *const stdout = &serial;

uint64_t machine_cycles(void)
{
    timer0_uptime_latch_write(1);
    return timer0_uptime_cycles_read();
}

uint64_t machine_microseconds(uint64_t cycles)
{
    return cycles / (CONFIG_CLOCK_FREQUENCY / 1000000);
}

bool machine_start_dram(uint32_t bytes)
{
    volatile uint32_t *words = (uint32_t *)MAIN_RAM_BASE;
    bool sound = sdram_init();

    for (uint32_t bit = 1; bit; bit <<= 1) {
        words[0] = bit;
        words[1] = ~bit;
        sound &= words[0] == bit && words[1] == ~bit;
    }
    words[0] = 0;
    for (uint32_t index = 1; index < bytes / 4; index <<= 1)
        words[index] = index;
    for (uint32_t index = 1; index < bytes / 4; index <<= 1)
        sound &= words[index] == index;
    return sound && !words[0];
}

void machine_counters(void (*each)(const char *name, uint32_t count))
{
#define SHOW(name) each(#name, nic_##name##_read());
    MACHINE_COUNTERS(SHOW)
}
