/* The other end of `mrcnic live --transport rc`, on any Linux RDMA device that speaks RoCEv2.
 *
 *     cc -O2 -o verbs_peer verbs_peer.c -libverbs
 *     ./verbs_peer --address 10.0.0.2 --card b.json --peer a.json --receive copy
 *
 * It needs nothing else of mrcnic, and its options mean what those of `mrcnic live` do. It exits with 1 if
 * the transfer failed, and with 2 if it could not begin. See docs/guide/interop.md.
 */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <getopt.h>
#include <infiniband/verbs.h>
#include <inttypes.h>
#include <limits.h>
#include <net/if.h>
#include <signal.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#define USAGE                                                                                 \
    "usage: verbs_peer --address IP --card FILE --peer FILE [--send FILE] [--receive FILE]\n" \
    "                  [--size BYTES] [--timeout S] [--late S] [--psn N]"

enum { FAILED = 1, BAD_INPUT = 2 };
enum { MAX_BYTES = 1 << 30, MAX_24_BITS = 0xFFFFFF, MAX_GIDS = 1024, CARD_BYTES = 4096 };
/* RC has no window, and a simulated NIC is slow, so only so much is posted at a time. */
enum { WRITE_BYTES = 16384, WRITES_IN_FLIGHT = 2 };
enum { RETRIES = 7, RNR_FOR_EVER = 7, RNR_120_US = 7, LINGER_TIMEOUTS = 3 };

static struct {
    const char *address, *card, *peer, *send, *receive;
    double size, timeout_s, late_s, psn;
} options = {.size = 64 << 20, .timeout_s = 2};

static struct ibv_context* device;
static struct ibv_gid_entry gid;
static struct ibv_port_attr port;
static struct ibv_cq* cq;
static struct ibv_qp* qp;
static struct ibv_mr *source, *sink;
static size_t source_bytes;
static volatile sig_atomic_t stopped;

__attribute__((noreturn, format(printf, 2, 3))) static void quit(int status, const char* format, ...) {
    va_list values;
    va_start(values, format);
    fputs(status == FAILED ? "Failed: " : "Error: ", stderr);
    vfprintf(stderr, format, values);
    fputc('\n', stderr);
    exit(status);
}

static void* need(void* made, const char* what) {
    if (!made) quit(BAD_INPUT, "%s: %s", what, strerror(errno));
    return made;
}

static double now_s(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

/* Options */

static double number(const char* name, double least, double most) {
    char* end;
    double value = strtod(optarg, &end);
    if (end == optarg || *end || !(value >= least && value <= most))
        quit(BAD_INPUT, "--%s must be a number from %.10g to %.10g, not '%s'", name, least, most, optarg);
    return value;
}

static void read_options(int count, char** words) {
    static const struct option known[] = {{"address", 1, 0, 'a'},
                                          {"card", 1, 0, 'c'},
                                          {"peer", 1, 0, 'p'},
                                          {"send", 1, 0, 's'},
                                          {"receive", 1, 0, 'r'},
                                          {"timeout", 1, 0, 't'},
                                          {"size", 1, 0, 'z'},
                                          {"late", 1, 0, 'l'},
                                          {"psn", 1, 0, 'n'},
                                          {"help", 0, 0, 'h'},
                                          {0}};
    for (int letter; (letter = getopt_long(count, words, "", known, NULL)) != -1;) switch (letter) {
            case 'a':
                options.address = optarg;
                break;
            case 'c':
                options.card = optarg;
                break;
            case 'p':
                options.peer = optarg;
                break;
            case 's':
                options.send = optarg;
                break;
            case 'r':
                options.receive = optarg;
                break;
            case 'z':
                options.size = number("size", 1, MAX_BYTES);
                break;
            case 't':
                options.timeout_s = number("timeout", 1e-5, 3600);
                break;
            case 'l':
                options.late_s = number("late", 0, 3600);
                break;
            case 'n':
                options.psn = number("psn", 0, MAX_24_BITS);
                break;
            case 'h':
                puts(USAGE);
                exit(0);
            default:
                quit(BAD_INPUT, USAGE);
        }
    if (optind < count || !options.address || !options.card || !options.peer) quit(BAD_INPUT, USAGE);
    if (!options.send && !options.receive) quit(BAD_INPUT, "give --send FILE, --receive FILE or both");
    const char* files[] = {options.card, options.peer, options.send, options.receive};
    for (int one = 0; one < 4; ++one)
        for (int other = 0; other < one; ++other)
            if (files[one] && files[other] && !strcmp(files[one], files[other]))
                quit(BAD_INPUT, "--card, --peer, --send and --receive must name different files");
    if (!access(options.card, F_OK))
        quit(BAD_INPUT, "--card: %s exists, and would be lost; name another file", options.card);
}

/* The device */

static bool parse_gid(const char* text, union ibv_gid* to) {
    *to = (union ibv_gid){.raw = {[10] = 0xFF, [11] = 0xFF}};
    return inet_pton(AF_INET, text, to->raw + 12) == 1 || inet_pton(AF_INET6, text, to->raw) == 1;
}

static bool is_ipv4(const union ibv_gid* of) { return IN6_IS_ADDR_V4MAPPED((const struct in6_addr*)of); }

static void open_device(void) {
    static struct ibv_gid_entry table[MAX_GIDS];
    union ibv_gid wanted;
    if (!parse_gid(options.address, &wanted))
        quit(BAD_INPUT, "--address must be an address such as 10.0.0.1 or fd00::1, not '%s'",
             options.address);
    for (struct ibv_device** each = ibv_get_device_list(NULL); each && *each; ++each) {
        if (!(device = ibv_open_device(*each))) continue;
        for (ssize_t row = ibv_query_gid_table(device, table, MAX_GIDS, 0); row-- > 0;) {
            gid = table[row];
            if (gid.gid_type == IBV_GID_TYPE_ROCE_V2 && !memcmp(&gid.gid, &wanted, sizeof wanted) &&
                !ibv_query_port(device, gid.port_num, &port))
                return;
        }
        ibv_close_device(device);
    }
    quit(BAD_INPUT, "no RoCEv2 device has the address %s; `rdma link` lists the devices", options.address);
}

static struct ibv_mr* add_region(struct ibv_pd* pd, size_t bytes, int access) {
    void* memory = need(calloc(bytes, 1), "calloc");
    return need(ibv_reg_mr(pd, memory, bytes, access), "ibv_reg_mr (is `ulimit -l` too low?)");
}

static void load_source(struct ibv_pd* pd) {
    FILE* file = need(fopen(options.send, "rb"), options.send);
    struct stat status;
    if (fstat(fileno(file), &status) || !S_ISREG(status.st_mode) || status.st_size > MAX_BYTES)
        quit(BAD_INPUT, "%s must be a plain file of up to 1 GiB", options.send);
    source_bytes = status.st_size;
    source = add_region(pd, source_bytes ? source_bytes : 1, 0);
    if (fread(source->addr, 1, source_bytes, file) != source_bytes)
        quit(BAD_INPUT, "cannot read %s", options.send);
    fclose(file);
}

static void create_qp(void) {
    struct ibv_pd* pd = need(ibv_alloc_pd(device), "ibv_alloc_pd");
    if (options.send) load_source(pd);
    if (options.receive)
        sink = add_region(pd, options.size, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);
    cq = need(ibv_create_cq(device, WRITES_IN_FLIGHT + 1, NULL, NULL, 0), "ibv_create_cq");
    struct ibv_qp_init_attr shape = {
        .send_cq = cq,
        .recv_cq = cq,
        .qp_type = IBV_QPT_RC,
        .sq_sig_all = 1,
        .cap = {.max_send_wr = WRITES_IN_FLIGHT, .max_recv_wr = 1, .max_send_sge = 1, .max_recv_sge = 1}};
    qp = need(ibv_create_qp(pd, &shape), "ibv_create_qp");
    struct ibv_qp_attr init = {
        .qp_state = IBV_QPS_INIT, .port_num = gid.port_num, .qp_access_flags = IBV_ACCESS_REMOTE_WRITE};
    int error =
        ibv_modify_qp(qp, &init, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
    if (error) quit(BAD_INPUT, "cannot initialize the QP: %s", strerror(error));
    fcntl(device->async_fd, F_SETFL, O_NONBLOCK);
}

/* Cards */

static char card[CARD_BYTES];

static void remove_card(void) { unlink(options.card); }

/* Under another name first, so that nobody reads half of it. */
static void write_card(void) {
    char name[IF_NAMESIZE], path[PATH_MAX], mac[18] = "";
    snprintf(path, sizeof path, "/sys/class/net/%s/address",
             (char*)need(if_indextoname(gid.ndev_ifindex, name), "the device's interface"));
    FILE* file = need(fopen(path, "r"), path);
    need(fgets(mac, sizeof mac, file), path);
    fclose(file);

    snprintf(path, sizeof path, "%s.%d", options.card, getpid());
    file = need(fopen(path, "wx"), options.card);
    fprintf(file,
            "{\"transport\": \"rc\", \"mac\": \"%s\", \"ip\": \"%s\", \"qp\": %u, \"psn\": %u, \"pmtu\": %u",
            mac, options.address, qp->qp_num, (unsigned)options.psn, 128u << port.active_mtu);
    if (sink)
        fprintf(file, ", \"region_address\": \"%p\", \"region_key\": %u, \"region_bytes\": %zu", sink->addr,
                sink->rkey, sink->length);
    fputs("}\n", file);
    if (fclose(file) || rename(path, options.card)) quit(BAD_INPUT, "%s: %s", options.card, strerror(errno));
    atexit(remove_card);
}

static void await_card(void) {
    for (; !strchr(card, '}'); usleep(10000)) {
        if (stopped) quit(FAILED, "stopped before the peer's card had come");
        FILE* file = fopen(options.peer, "r");
        if (!file && errno == ENOENT) continue;
        size_t length = fread(card, 1, sizeof card - 1, need(file, options.peer));
        card[length] = 0;
        fclose(file);
        if (length == sizeof card - 1 || (length && !strchr(card, '{')))
            quit(BAD_INPUT, "%s: not JSON; give the peer's card", options.peer);
    }
}

/* A card is one flat object of words and numbers. The text stays valid until the next call. */
static const char* card_text(const char* key, const char* otherwise) {
    static char value[64];
    char quoted[32];
    snprintf(quoted, sizeof quoted, "\"%s\"", key);
    const char* at = strstr(card, quoted);
    if (!at && otherwise) return otherwise;
    if (!at || !(at = strchr(at, ':')) ||
        sscanf(at + 1 + strspn(at + 1, " \t\r\n\""), "%63[^\",} \t\r\n]", value) != 1)
        quit(BAD_INPUT, "%s: %s is missing", options.peer, key);
    return value;
}

static uint64_t card_number(const char* key, const char* otherwise, uint64_t most) {
    const char* text = card_text(key, otherwise);
    char* end;
    errno = 0;
    uint64_t value = strtoull(text, &end, strpbrk(text, "xX") ? 16 : 10);
    if (!isdigit((unsigned char)*text) || *end || errno || value > most)
        quit(BAD_INPUT, "%s: %s must be a whole number from 0 to %" PRIu64 ", not '%s'", options.peer, key,
             most, text);
    return value;
}

static void connect_qp(void) {
    if (strcmp(card_text("transport", "rc"), "rc"))
        quit(BAD_INPUT, "%s: its transport is not rc; give the peer --transport rc", options.peer);
    if (source_bytes > card_number("region_bytes", "0", UINT64_MAX))
        quit(BAD_INPUT, "%s is larger than the region in %s; have the peer offer more", options.send,
             options.peer);
    struct ibv_qp_attr to = {
        .qp_state = IBV_QPS_RTR,
        .path_mtu = port.active_mtu,
        .min_rnr_timer = RNR_120_US,
        .dest_qp_num = card_number("qp", NULL, MAX_24_BITS),
        .rq_psn = card_number("psn", "0", MAX_24_BITS),
        .sq_psn = options.psn,
        .timeout = 1,
        .retry_cnt = RETRIES,
        .rnr_retry = RNR_FOR_EVER,
        .ah_attr = {
            .is_global = 1, .port_num = gid.port_num, .grh = {.sgid_index = gid.gid_index, .hop_limit = 64}}};
    union ibv_gid* peer = &to.ah_attr.grh.dgid;
    if (!parse_gid(card_text("ip", NULL), peer) || is_ipv4(peer) != is_ipv4(&gid.gid))
        quit(BAD_INPUT, "%s: ip must be an address of the same version as --address", options.peer);
    unsigned pmtu = card_number("pmtu", "1024", 4096);
    if (pmtu < 256 || pmtu & (pmtu - 1))
        quit(BAD_INPUT, "%s: pmtu must be a power of two from 256", options.peer);
    while (128u << to.path_mtu > pmtu) --to.path_mtu;
    while (4.096e-6 * (1u << to.timeout) < options.timeout_s) ++to.timeout;

    /* The kernel now asks for the peer's MAC address, and waits only a second for it. */
    int error, tries = RETRIES;
    do
        error = ibv_modify_qp(qp, &to,
                              IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                                  IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER);
    while (error == ETIMEDOUT && --tries && !stopped);
    if (error)
        quit(BAD_INPUT, "cannot reach %s: %s; a board needs an entry from `ip neighbour`",
             card_text("ip", NULL), strerror(error));
    to.qp_state = IBV_QPS_RTS;
    error = ibv_modify_qp(qp, &to,
                          IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT |
                              IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC);
    if (error) quit(BAD_INPUT, "cannot make the QP ready to send: %s", strerror(error));
}

/* The transfer */

/* The last is a WriteIMM, whose immediate is the file's length. */
static void post_write(size_t offset) {
    bool last = offset + WRITE_BYTES >= source_bytes;
    struct ibv_sge part = {(uintptr_t)source->addr + offset, last ? source_bytes - offset : WRITE_BYTES,
                           source->lkey};
    struct ibv_send_wr *refused, write = {.opcode = last ? IBV_WR_RDMA_WRITE_WITH_IMM : IBV_WR_RDMA_WRITE,
                                          .imm_data = htonl(source_bytes),
                                          .sg_list = &part,
                                          .num_sge = part.length > 0,
                                          .wr.rdma = {card_number("region_address", "0", UINT64_MAX) + offset,
                                                      card_number("region_key", "0", UINT32_MAX)}};
    int error = ibv_post_send(qp, &write, &refused);
    if (error) quit(FAILED, "cannot post a write: %s", strerror(error));
}

static void post_receive(void) {
    struct ibv_recv_wr *refused, receive = {.wr_id = 1};
    int error = ibv_post_recv(qp, &receive, &refused);
    if (error) quit(FAILED, "cannot post a receive: %s", strerror(error));
}

static void save(size_t bytes) {
    if (!sink || bytes > sink->length)
        quit(FAILED, "the peer says that it wrote %zu bytes, which do not fit", bytes);
    FILE* file = fopen(options.receive, "wb");
    if (!file || fwrite(sink->addr, 1, bytes, file) != bytes || fclose(file))
        quit(FAILED, "cannot write %s: %s", options.receive, strerror(errno));
}

/* A responder's failure is told by an event, by its receive's status, or by nothing but the flush. */
static void take_events(void) {
    for (struct ibv_async_event event; !ibv_get_async_event(device, &event);) {
        ibv_ack_async_event(&event);
        if (event.event_type == IBV_EVENT_QP_ACCESS_ERR || event.event_type == IBV_EVENT_QP_REQ_ERR)
            quit(FAILED, "the peer's write was refused: %s", ibv_event_type_str(event.event_type));
    }
}

static void transfer(void) {
    size_t writes = !source ? 0 : source_bytes ? (source_bytes - 1) / WRITE_BYTES + 1 : 1;
    size_t posted = 0, completed = 0, received = 0;
    bool receive_posted = !sink, receiving = sink;
    double receive_at = now_s() + options.late_s, leave_at = 0;
    while (completed < writes || receiving || now_s() < leave_at) {
        if (stopped && (completed < writes || receiving))
            quit(FAILED, "stopped before the transfer had ended");
        if (stopped) break;
        if (!receive_posted && (receive_posted = now_s() >= receive_at)) post_receive();
        for (; posted < writes && posted - completed < WRITES_IN_FLIGHT; ++posted)
            post_write(posted * WRITE_BYTES);
        struct ibv_wc done;
        int count = ibv_poll_cq(cq, 1, &done);
        if (count < 0) quit(FAILED, "cannot poll the CQ");
        if (!count || done.status) {
            usleep(count ? 100000 : 1000);
            take_events();
        }
        if (!count) continue;
        if (done.status == IBV_WC_WR_FLUSH_ERR)
            quit(FAILED,
                 "the device has flushed the QP, as after a write that it refused; the peer is told why");
        if (done.status)
            quit(FAILED, "the %s ended with %s", done.wr_id ? "receive" : "write",
                 ibv_wc_status_str(done.status));
        if (!done.wr_id) {
            ++completed;
            continue;
        }
        save(received = ntohl(done.imm_data));
        receiving = false;
        /* The last ACK may be lost, and the peer must then find somebody here. */
        leave_at = now_s() + LINGER_TIMEOUTS * options.timeout_s;
    }
    printf("Sent %zu bytes, and received %zu.\n", source_bytes, received);
}

static void stop(int signal) { stopped = signal; }

int main(int count, char** words) {
    read_options(count, words);
    signal(SIGINT, stop);
    signal(SIGTERM, stop);
    open_device();
    create_qp();
    write_card();
    fprintf(stderr, "%s is on %s. Waiting for the card %s.\n", options.address,
            ibv_get_device_name(device->device), options.peer);
    await_card();
    connect_qp();
    fputs("Connected.\n", stderr);
    transfer();
    return 0;
}
