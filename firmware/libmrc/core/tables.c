/* Registers, the rows of tables, and regions. */
#include "internal.h"

void nic_write(struct nic *nic, uint32_t offset, uint32_t word)
{
    nic->bus->write(nic->bus, offset, &word, 1);
}

void nic_command(struct nic *nic, enum mrcnic_op op, uint32_t index)
{
    uint32_t word = 0;

    MRCNIC_SET(&word, MRCNIC_COMMAND_OP, op);
    MRCNIC_SET(&word, MRCNIC_COMMAND_INDEX, index);
    nic_write(nic, MRCNIC_REG_COMMAND, word);
}

uint32_t nic_ports_up(struct nic *nic)
{
    uint32_t words[MRCNIC_LINKS_WORDS];

    nic->bus->read(nic->bus, MRCNIC_REG_LINKS, words, MRCNIC_LINKS_WORDS);
    return (uint32_t)MRCNIC_GET(words, MRCNIC_LINKS_UP);
}

void nic_flush(struct nic *nic)
{
    nic_ports_up(nic);
}

uint32_t nic_take_row(struct nic_table *table, void *user)
{
    for (uint32_t tries = table->rows; tries; tries--) {
        uint32_t number = table->next, row = number % table->rows;

        table->next = number == table->highest ? table->rows : number + 1;
        if (row < NIC_MAX_ROWS && !table->users[row]) {
            table->users[row] = user;
            return number;
        }
    }
    return 0;
}

void nic_free_row(struct nic_table *table, uint32_t number)
{
    table->users[number % table->rows] = NULL;
}

void *nic_row_user(const struct nic_table *table, uint32_t row)
{
    return row < NIC_MAX_ROWS ? table->users[row] : NULL;
}

static void load_region(struct nic *nic, const struct mrcnic_region *region, bool enabled)
{
    uint32_t words[MRCNIC_REGION_WORDS];

    mrcnic_region_pack(words, region);
    MRCNIC_SET(words, MRCNIC_REGION_ENABLED, enabled);
    nic->bus->write(nic->bus, MRCNIC_REG_REGION, words, MRCNIC_REGION_WORDS);
    nic_command(nic, MRCNIC_OP_SET_REGION, region->key % nic->regions.rows);
    nic_flush(nic);
}

bool nic_add_region(struct nic *nic, struct mrcnic_region *region)
{
    region->key = nic_take_row(&nic->regions, region);
    if (region->key)
        load_region(nic, region, true);
    return region->key != 0;
}

void nic_remove_region(struct nic *nic, const struct mrcnic_region *region)
{
    load_region(nic, region, false);
    nic_free_row(&nic->regions, region->key);
}
