/* What the console needs of the SoC: the serial line, which is also `stdout`, the time, the DRAM and the bus. */
#pragma once

#include "core/nic.h"

#define INTERRUPT_KEY 3 /* Ctrl-C */

extern struct nic_bus machine_bus;
extern uint8_t *const machine_dram; /* The NIC's bus address 0. */

/* The next character that was typed, or -1. */
int machine_key(void);
/* Whether `INTERRUPT_KEY` has been typed. If so, it and all before it are forgotten. */
bool machine_interrupted(void);
uint64_t machine_cycles(void);
uint64_t machine_microseconds(uint64_t cycles);
/* Trains the DRAM, and tests each data line, and each address line below `bytes`. */
bool machine_start_dram(uint32_t bytes);
/* Calls `each` for the MAC's counters. */
void machine_counters(void (*each)(const char *name, uint32_t count));
