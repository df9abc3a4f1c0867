#include "text.h"

#include <stdio.h>
#include <string.h>

#define SPACES " \t\r\n"
#define IPV4_START 12

/* The first run of characters that are not `ends`, after any that are `skipped`. */
static char *cut(char **text, const char *skipped, const char *ends)
{
    char *start = *text + strspn(*text, skipped), *end = start + strcspn(start, ends);

    if (!*start)
        return NULL;
    *text = end + (*end != 0);
    *end = 0;
    return start;
}

char *next_word(char **text)
{
    return cut(text, SPACES, SPACES);
}

static unsigned digit_of(char c)
{
    if (c >= '0' && c <= '9')
        return (unsigned)(c - '0');
    c |= 'a' - 'A';
    return c >= 'a' && c <= 'f' ? (unsigned)(c - 'a' + 10) : 16;
}

/* Moves `*text` past the digits, and returns how many there were; or 0 if their value is above `most`. */
static unsigned take_digits(const char **text, unsigned base, uint64_t most, uint64_t *value)
{
    unsigned count = 0;

    for (*value = 0; digit_of(**text) < base; count++, (*text)++)
        if (__builtin_mul_overflow(*value, base, value) ||
            __builtin_add_overflow(*value, digit_of(**text), value) || *value > most)
            return 0;
    return count;
}

bool parse_number(const char *text, unsigned bits, uint64_t *number)
{
    uint64_t most = UINT64_MAX >> (64 - bits);
    bool hex = text[0] == '0' && (text[1] == 'x' || text[1] == 'X');

    text += hex ? 2 : 0;
    if (!take_digits(&text, hex ? 16 : 10, most, number))
        return false;

    unsigned shift = hex ? 0 : !strcmp(text, "KiB") ? 10 : !strcmp(text, "MiB") ? 20 : 0;

    if (*number > most >> shift)
        return false;
    *number <<= shift;
    return shift || !*text;
}

bool parse_mac(const char *text, uint64_t *mac)
{
    uint64_t octet;

    *mac = 0;
    for (unsigned left = 6; left--; *mac = *mac << 8 | octet)
        if (take_digits(&text, 16, 0xFF, &octet) != 2 || *text++ != (left ? ':' : 0))
            return false;
    return true;
}

static bool parse_ipv4(const char *text, uint8_t *octets)
{
    uint64_t octet;

    for (unsigned left = 4; left--; *octets++ = (uint8_t)octet) {
        bool padded = text[0] == '0' && digit_of(text[1]) < 10;

        if (padded || !take_digits(&text, 10, 0xFF, &octet) || *text++ != (left ? '.' : 0))
            return false;
    }
    return true;
}

static bool parse_ipv6(const char *text, uint8_t ip[16])
{
    int filled = 0, gap = -1;
    uint64_t group;

    if (text[0] == ':' && text[1] == ':') {
        gap = 0;
        text += 2;
    }
    while (*text) {
        if (filled <= IPV4_START && !strchr(text, ':') && parse_ipv4(text, ip + filled)) {
            filled += 4;
            break;
        }

        unsigned digits = take_digits(&text, 16, 0xFFFF, &group);

        if (!digits || digits > 4 || filled == 16 || (*text && (*text++ != ':' || !*text)))
            return false;
        ip[filled++] = (uint8_t)(group >> 8);
        ip[filled++] = (uint8_t)group;
        if (*text == ':' && gap < 0) {
            gap = filled;
            text++;
        }
    }
    if (gap < 0 || filled == 16)
        return gap < 0 && filled == 16;
    memmove(ip + gap + 16 - filled, ip + gap, (size_t)(filled - gap));
    memset(ip + gap, 0, (size_t)(16 - filled));
    return true;
}

bool parse_ip(const char *text, uint8_t ip[16], bool *ipv6)
{
    memset(ip, 0, 16);
    *ipv6 = strchr(text, ':');
    return *ipv6 ? parse_ipv6(text, ip) : parse_ipv4(text, ip + IPV4_START);
}

#define NUMBER(key, member, bits) {key, offsetof(struct card, member), bits}
static const struct number {
    const char *key;
    uint8_t offset, bits;
} numbers[] = {
    NUMBER("qp", attributes.number, 24),
    NUMBER("psn", attributes.psn, 24),
    NUMBER("msn", attributes.msn, 24),
    NUMBER("rqmsn", attributes.rqmsn, 16),
    NUMBER("pmtu", attributes.pmtu, 13),
    NUMBER("mpr", attributes.mpr, 16),
    NUMBER("immediates", attributes.immediates, 16),
    NUMBER("region_address", region_address, 64),
    NUMBER("region_key", region_key, 32),
    NUMBER("region_bytes", region_bytes, 64),
};
#define NUMBERS (sizeof numbers / sizeof *numbers)

static const char *set_key(struct card *card, const char *key, const char *value)
{
    uint64_t number;

    if (!strcmp(key, "format"))
        return strcmp(value, "1") ? "must be 1" : NULL;
    if (!strcmp(key, "mac"))
        return parse_mac(value, &card->attributes.mac) ? NULL : "is not a MAC address";
    if (!strcmp(key, "ip"))
        return parse_ip(value, card->attributes.ip, &card->attributes.ipv6) ? NULL : "is not an IP address";
    if (!strcmp(key, "transport")) {
        card->transport = value;
        return NULL;
    }
    for (const struct number *each = numbers; each < numbers + NUMBERS; each++) {
        void *member = (char *)card + each->offset;

        if (strcmp(key, each->key))
            continue;
        if (!parse_number(value, each->bits, &number))
            return "is not a whole number, or is too large";
        if (each->bits == 64)
            *(uint64_t *)member = number;
        else
            *(uint32_t *)member = (uint32_t)number;
        return NULL;
    }
    return "is not a key of a card";
}

const char *parse_card(char *text, struct card *card, const char **key)
{
    const char *missing[] = {"mac", "ip", "qp"}, *problem;

    *card = (struct card){
        .attributes = {.msn = 1, .rqmsn = 1, .pmtu = 1024, .mpr = 128, .immediates = 1, .trim_nacks = true},
    };
    while ((*key = cut(&text, SPACES "{},\"", SPACES "\":="))) {
        /* After a key in quotes comes its colon. Any later one begins an address. */
        char *after = text + strspn(text, SPACES), *value;

        if (*after == '=' || (*after == ':' && after[1] != ':'))
            text = after + 1;
        if (!(value = cut(&text, SPACES "\"", SPACES "\",}")))
            return "has no value";
        if ((problem = set_key(card, *key, value)))
            return problem;
        for (unsigned i = 0; i < sizeof missing / sizeof *missing; i++)
            if (missing[i] && !strcmp(*key, missing[i]))
                missing[i] = NULL;
    }
    for (unsigned i = 0; i < sizeof missing / sizeof *missing; i++)
        if ((*key = missing[i]))
            return "is missing";
    return NULL;
}

static void print_decimal(uint64_t number)
{
    if (number >= 10)
        print_decimal(number / 10);
    putchar('0' + (int)(number % 10));
}

void print_card(const struct card *card)
{
    const uint8_t *ip = card->attributes.ip;

    printf("{\"format\": 1, \"transport\": \"%s\", \"mac\": \"", card->transport);
    for (unsigned left = 6; left--;)
        printf(left ? "%02x:" : "%02x\", \"ip\": \"", (unsigned)(card->attributes.mac >> 8 * left & 0xFF));
    if (card->attributes.ipv6)
        for (unsigned octet = 0; octet < 16; octet += 2)
            printf(octet < 14 ? "%x:" : "%x\"", ip[octet] << 8 | ip[octet + 1]);
    else
        printf("%u.%u.%u.%u\"", ip[12], ip[13], ip[14], ip[15]);
    for (const struct number *each = numbers; each < numbers + NUMBERS; each++) {
        const void *member = (const char *)card + each->offset;

        printf(", \"%s\": ", each->key);
        print_decimal(each->bits == 64 ? *(const uint64_t *)member : *(const uint32_t *)member);
    }
    puts("}");
}
