/* transfer DEVICE send|receive|flood|rest|wait [EV_PROFILE], with a socket to the other as standard input. */
#include "end.h"

/* One large Write, more WriteIMMs than a responder keeps, and a Write of one byte to spin on. */
#define LARGE_BYTES 300001
#define IMMEDIATES 100
#define SMALL_BYTES 1001
#define FLAG_OFFSET (LARGE_BYTES + IMMEDIATES * SMALL_BYTES)
#define SIZE (FLAG_OFFSET + 1)
#define FLOOD_WRITES 120

static uint8_t pattern(size_t offset)
{
    return (uint8_t)(offset * 2654435761u >> 13) | 1;
}

static void exchange(const void *own, void *peer, ssize_t size)
{
    CHECK(write(STDIN_FILENO, own, size) == size && read(STDIN_FILENO, peer, size) == size);
}

static void meet(void)
{
    exchange("", (char[1]){0}, 1);
}

static void send_all(struct end *end)
{
    for (size_t i = 0; i < SIZE; i++)
        end->buffer[i] = pattern(i);
    CHECK(!post(end, IBV_WR_RDMA_WRITE, 0, LARGE_BYTES, 0, 0));
    for (int i = 0; i < IMMEDIATES; i++)
        CHECK(!post(end, IBV_WR_RDMA_WRITE_WITH_IMM, LARGE_BYTES + i * SMALL_BYTES, SMALL_BYTES, 1000 + i,
                    i % 10 == 9 ? IBV_SEND_SIGNALED : 0));
    for (uint64_t i = 9; i < IMMEDIATES; i += 10) {
        struct ibv_wc done = next_completion(end);

        CHECK(done.status == IBV_WC_SUCCESS && done.opcode == IBV_WC_RDMA_WRITE && done.wr_id == 1000 + i);
    }
    meet();
    CHECK(!post(end, IBV_WR_RDMA_WRITE, FLAG_OFFSET, 1, 0, IBV_SEND_SIGNALED));
    CHECK(next_completion(end).status == IBV_WC_SUCCESS);
    meet();
}

static void receive_all(struct end *end)
{
    size_t checked = 0;

    for (unsigned i = 0; i < IMMEDIATES; i++) {
        struct ibv_wc done = next_completion(end);

        CHECK(done.status == IBV_WC_SUCCESS && done.opcode == IBV_WC_RECV_RDMA_WITH_IMM && done.wr_id == i);
        CHECK(done.wc_flags & IBV_WC_WITH_IMM && be32toh(done.imm_data) == 1000 + i);
        CHECK(done.byte_len == SMALL_BYTES);
        for (; checked < LARGE_BYTES + (i + 1) * SMALL_BYTES; checked++)
            CHECK(end->buffer[checked] == pattern(checked));
    }
    CHECK(!end->buffer[FLAG_OFFSET]);
    meet();
    while (((volatile uint8_t *)end->buffer)[FLAG_OFFSET] != pattern(FLAG_OFFSET))
        continue;
    meet();
    printf("%zu bytes are right\n", checked + 1);
}

static void write_all(struct end *end)
{
    CHECK(!post(end, IBV_WR_RDMA_WRITE, 0, SIZE, 0, IBV_SEND_SIGNALED));
}

static void await_failure(struct end *end)
{
    struct mrc_async_event event;

    CHECK(!mrc_get_async_event(end->context, &event));
    CHECK(event.event_type == IBV_EVENT_QP_FATAL && event.element.qp == end->qp);
    mrc_ack_async_event(&event);
}

/* Says when it is under way, and then what the first error is.
 * A flood keeps so much posted that the fabric stays busy however slowly this process runs.
 * A rest follows one write, and the next is posted only once the QP has failed.
 */
static void await_error(struct end *end, const char *role)
{
    int flood = !strcmp(role, "flood"), rest = !strcmp(role, "rest");
    struct ibv_wc done;

    for (int i = 0; i < (flood ? FLOOD_WRITES : rest); i++)
        write_all(end);
    CHECK(!rest || next_completion(end).status == IBV_WC_SUCCESS);
    puts("under way");
    fflush(stdout);
    if (rest) {
        await_failure(end);
        write_all(end);
    }
    while ((done = next_completion(end)).status == IBV_WC_SUCCESS && flood)
        write_all(end);
    if (!rest)
        await_failure(end);
    puts(ibv_wc_status_str(done.status));
}

int main(int count, char **arguments)
{
    struct end end;

    CHECK(count == 3 || count == 4);

    const char *role = arguments[2];

    open_end(&end, arguments[1], SIZE);
    end.profiles.profile.ev_profile_id = count == 4 ? strtoull(arguments[3], NULL, 0) : 0;
    for (int i = 0; i < IMMEDIATES && (!strcmp(role, "receive") || !strcmp(role, "wait")); i++)
        CHECK(!post_receive(&end, i));
    exchange(&end.own, &end.peer, sizeof end.own);
    connect_end(&end);
    meet();
    if (!strcmp(role, "send"))
        send_all(&end);
    else if (!strcmp(role, "receive"))
        receive_all(&end);
    else
        await_error(&end, role);
    close_end(&end);
}
