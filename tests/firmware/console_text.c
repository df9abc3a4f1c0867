/* The console's cards, from text to text. */
#include <stdio.h>

#include "text.h"

void reprint(char *text)
{
    struct card card;
    const char *key, *problem = parse_card(text, &card, &key);

    if (problem) {
        printf("%s %s\n", key, problem);
    } else {
        card.transport = card.transport ? card.transport : "mrc";
        print_card(&card);
    }
    fflush(stdout);
}
