/* The console: read a line, carry it out, and end the answer with `ok` or with `error:` and the reason. */
#include <stdio.h>
#include <string.h>

#include "host.h"
#include "machine.h"

#define LINE_BYTES 640
#define PATTERN_STEP 0x9E3779B1u
#define USAGE ""

/* Each takes the rest of its line, and returns null, `USAGE` or what went wrong. */
typedef const char *command(char *words);

/* Returns how many there were, or -1 if one is not a number of 32 bits or there are more than `most`. */
static int take_numbers(char *words, int most, uint32_t *numbers)
{
    int count = 0;
    uint64_t number;

    for (const char *word; (word = next_word(&words)); numbers[count++] = (uint32_t)number)
        if (count == most || !parse_number(word, 32, &number))
            return -1;
    return count;
}

static const char *outside(uint32_t offset, uint32_t bytes)
{
    return bytes > host_region_bytes || offset > host_region_bytes - bytes ? "that is beyond the region" : NULL;
}

static const char *set_address(char *words)
{
    const char *first = next_word(&words), *second = next_word(&words);
    uint64_t mac;
    uint8_t ip[16];
    bool ipv6;

    if (!second || next_word(&words) || !parse_mac(first, &mac) || !parse_ip(second, ip, &ipv6))
        return USAGE;
    host_set_address(mac, ip, ipv6);
    return NULL;
}

static const char *open_qp(char *words)
{
    struct card own;
    const char *name = next_word(&words), *problem = next_word(&words) ? USAGE : host_open(name, &own);

    if (!problem)
        print_card(&own);
    return problem;
}

static const char *connect_qp(char *words)
{
    static char text[80];
    struct card peer;
    const char *key, *problem = parse_card(words, &peer, &key);

    if (!problem)
        return host_connect(&peer);
    snprintf(text, sizeof text, "%.32s %s", key, problem);
    return text;
}

static const char *write_region(char *words)
{
    uint32_t given[4] = {0};
    uint64_t cycles;
    int count = take_numbers(words, 4, given);
    const char *problem = count < 2 ? USAGE : outside(given[0], given[1]);

    if (problem || (problem = host_write(given[0], given[1], given[2], count == 4 ? given + 3 : NULL, &cycles)))
        return problem;

    uint64_t us = machine_microseconds(cycles) + 1;

    printf("%lu bytes in %lu us: %lu Mb/s\n", given[1], (uint32_t)us, (uint32_t)(8ull * given[1] / us));
    return NULL;
}

/* Word i of a pattern is SEED + i x `PATTERN_STEP`, so no two are equal. */
static const char *take_pattern(char *words, volatile uint32_t **first, volatile uint32_t **end, uint32_t *seed)
{
    uint32_t given[3];

    if (take_numbers(words, 3, given) != 3)
        return USAGE;
    if ((given[0] | given[1]) % 4)
        return "OFFSET and BYTES must be multiples of 4";
    *first = (uint32_t *)host_region + given[0] / 4;
    *end = *first + given[1] / 4;
    *seed = given[2];
    return outside(given[0], given[1]);
}

static const char *fill_region(char *words)
{
    volatile uint32_t *first, *end;
    uint32_t seed;
    const char *problem = take_pattern(words, &first, &end, &seed);

    if (problem)
        return problem;
    for (uint32_t word = seed; first != end; word += PATTERN_STEP)
        *first++ = word;
    return NULL;
}

static const char *check_region(char *words)
{
    static char text[64];
    volatile uint32_t *first, *end, *first_wrong = NULL;
    uint32_t seed, wrong = 0;
    const char *problem = take_pattern(words, &first, &end, &seed);

    if (problem)
        return problem;
    for (uint32_t word = seed; first != end; first++, word += PATTERN_STEP)
        if (*first != word && !wrong++)
            first_wrong = first;
    if (!wrong)
        return NULL;
    snprintf(text, sizeof text, "%lu words differ, the first at %lu", wrong,
             (uint32_t)((volatile uint8_t *)first_wrong - host_region));
    return text;
}

static void show_counter(const char *name, uint32_t count)
{
    if (count)
        printf("%s %lu\n", name, count);
}

static const char *show_counters(char *words)
{
    if (next_word(&words))
        return USAGE;
    puts(host_link_is_up() ? "link up" : "link down");
    host_counters(show_counter);
    return NULL;
}

static command show_help;
static const struct entry {
    const char *name, *arguments;
    command *run;
} commands[] = {
    {"address", " MAC IP", set_address},
    {"open", " [TRANSPORT]", open_qp},
    {"connect", " CARD", connect_qp},
    {"write", " OFFSET BYTES [REMOTE_OFFSET [IMMEDIATE]]", write_region},
    {"fill", " OFFSET BYTES SEED", fill_region},
    {"check", " OFFSET BYTES SEED", check_region},
    {"counters", "", show_counters},
    {"help", "", show_help},
    {NULL, NULL, NULL},
};

static const char *show_help(char *words)
{
    (void)words;
    for (const struct entry *entry = commands; entry->name; entry++)
        printf("%s%s\n", entry->name, entry->arguments);
    return NULL;
}

static void carry_out(char *line)
{
    const struct entry *entry = commands;
    const char *name = next_word(&line), *problem;

    if (!name)
        return;
    while (entry->name && strcmp(name, entry->name))
        entry++;
    if (!(problem = entry->name ? entry->run(line) : "there is no such command; type help"))
        puts("ok");
    else if (*problem)
        printf("error: %s\n", problem);
    else
        printf("error: type %s%s\n", entry->name, entry->arguments);
}

/* A line goes on while a brace is open, so that a card can be pasted. Returns whether it fits. */
static bool read_line(char line[LINE_BYTES])
{
    static int last;
    unsigned length = 0;
    bool fits = true;

    for (line[0] = 0;;) {
        int key = machine_key(), before = last;

        if (key < 0) {
            host_poll();
            continue;
        }
        last = key;
        if (key == INTERRUPT_KEY) {
            line[0] = 0;
            putchar('\n');
            return true;
        }
        if (key == '\n' && before == '\r')
            continue;
        if (key == '\r' || key == '\n') {
            putchar(key = '\n');
            if (!fits || !strchr(line, '{') || strchr(line, '}'))
                return fits;
        } else if (key == '\b' || key == 0x7F) {
            if (length) {
                line[--length] = 0;
                printf("\b \b");
            }
            continue;
        } else if (key >= ' ' || key == '\t') {
            putchar(key);
        } else {
            continue;
        }
        if ((fits &= length < LINE_BYTES - 1)) {
            line[length++] = (char)key;
            line[length] = 0;
        }
    }
}

int main(void)
{
    static char line[LINE_BYTES];
    const char *problem = host_start();

    if (problem) {
        printf("error: %s\n", problem);
        for (;;)
            continue;
    }
    printf("mrcnic: a region of %lu bytes; type help\n", host_region_bytes);
    for (;;) {
        printf("> ");
        if (read_line(line))
            carry_out(line);
        else
            printf("error: a line has at most %u characters\n", LINE_BYTES - 1);
    }
}
