/* Numbers, addresses and cards as a person types them. A parser returns whether all of the text was right. */
#pragma once

#include "core/setup.h"

/* What one end must know of the other, with the keys of the cards of `mrcnic live`. */
struct card {
    const char *transport; /* Null if the card names none. */
    struct nic_attributes attributes;
    uint64_t region_address, region_bytes;
    uint32_t region_key;
};

/* Cuts the next word off `*text`, or returns null. */
char *next_word(char **text);
/* Decimal, or hexadecimal after 0x. A decimal one may end in KiB or MiB. */
bool parse_number(const char *text, unsigned bits, uint64_t *number);
bool parse_mac(const char *text, uint64_t *mac);
/* As `nic_attributes` holds it. */
bool parse_ip(const char *text, uint8_t ip[16], bool *ipv6);
/* JSON, or KEY=VALUE words. It changes `text`. Returns null, or what is wrong, and then `*key` is where. */
const char *parse_card(char *text, struct card *card, const char **key);
void print_card(const struct card *card);
