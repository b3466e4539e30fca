/* A link whose structs have every bit set in their padding, and past their ends. It names each registration by
 * its access code. */
#include "mca_plugin.h"

static void end(void *link) {}
static void add_peer(void *link, uint32_t peer, const mca_identity *id, const void *at, size_t len, mca_reply *reply) {}
static void remove_peer(void *link, uint32_t peer) {}
static bool send(void *link, uint32_t peer, uint64_t a, uint64_t b, const void *body, size_t len) { return false; }

static void poll(void *link, mca_sink *sink) {
#ifdef MCA_HAS
    if (MCA_HAS(mca_sink, sink, hung_up)) sink->hung_up(sink, 2, "closed");
#endif
    sink->failed(sink, 3, "lost");
}

static uint64_t enter(void *link, void *start, size_t len, uint32_t access, int file, mca_reply *reply) { return access; }
static void leave(void *link, uint64_t registered) {}
static void export_key(void *link, uint64_t registered, uint32_t peer, mca_reply *reply) {}
static uint64_t import_key(void *link, uint32_t peer, const void *key, size_t len, mca_reply *reply) { return 0; }
static void release_key(void *link, uint32_t peer, uint64_t key) {}
static uint32_t move(void *link, void *at, size_t len, uint32_t peer, uint64_t key, uint64_t offset, uint64_t token) {
    return MCA_OUTCOME_FULL;
}

static void describe(const mca_host *host, mca_reply *reply) { reply->component(reply, "1.0.0", 0, "Has dirty padding"); }
static void predict(const mca_query *query, mca_reply *reply) {}

static void open_link(const mca_query *query, const mca_offer *offer, const mca_identity *id, mca_reply *reply) {
    mca_memory_ops memory = {sizeof memory, enter, leave, export_key, import_key, release_key, move, move, NULL};
    mca_link_ops ops[2];
    mca_link link[2];
    memset(ops, 0xff, sizeof ops);
    memset(link, 0xff, sizeof link);
    memset(link, 0, offsetof(mca_link, copies_on_cpu) + 1);
    ops[0] = (mca_link_ops){.size = sizeof *ops, .close = end, .add_peer = add_peer, .remove_peer = remove_peer,
                            .send = send, .poll = poll};
    link->size = sizeof *link;
    link->ops = ops;
    link->memory = &memory;
    link->max_body = 2000;
#ifdef MCA_HAS
    link->flags = MCA_LINK_READ_WRITE;
    link->min_registration = link->max_bulk = 0;
#endif
    reply->link(reply, link);
}

MCA_EXPORT const mca_transport mca_transport_padded_plugin = {
    MCA_TRANSPORT_HEADER("padded"), .describe = describe, .predict = predict, .open = open_link,
};
