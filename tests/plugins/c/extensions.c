/* A component of a runtime's own framework, and a transport for a card that only its vendor knows. */
#include "mca_plugin.h"

#ifndef VERSION
#define VERSION 3
#endif

static void describe(const mca_host *host, mca_reply *reply) {
    (void)host;
    reply->component(reply, "1.0", 90, "A test");
    reply->alias(reply, MCA_ALIAS_COMPONENT, "other");
    reply->param(reply, &(mca_param){.size = sizeof(mca_param), .kind = MCA_KIND_FLOAT, .name = "ratio",
                                     .default_text = "0.5", .bounded = true, .float_max = 1});
    reply->param(reply, &(mca_param){.size = sizeof(mca_param), .name = "key", .default_text = "k", .secret = true});
}

static int32_t twice(int32_t number) { return 2 * number; }

/* The host's table has a further function, which this one predates. */
typedef struct {
    mca_header header;
    void (*describe)(const mca_host *, mca_reply *);
    struct {
        int32_t (*apply)(int32_t);
    } own;
} scaler;

MCA_EXPORT const scaler mca_scaler_twice_plugin = {
    MCA_HEADER(scaler, "scaler", VERSION, "twice"), .describe = describe, .own = {twice},
};

static void predict(const mca_query *query, mca_reply *reply) {
    if (mca_value_of(query, "scaler_twice_key") || !mca_value_of(query, "transport_warp_key"))
        reply->fail(reply, "it should know its own secret, and no other");
    if (!MCA_HAS(mca_query, query, pci_devices)) return;
    for (const mca_pci_device *card = query->pci_devices; card; card = card->next)
        if (card->vendor == 0x1234 && card->device == 0x5678)
            reply->offer(reply, &(mca_offer){.size = sizeof(mca_offer), .device = "warp0", .pci = card->pci,
                                             .fabric_name = "Warp", .fabric_rdma = true});
}

static void open_link(const mca_query *query, const mca_offer *offer, const mca_identity *identity, mca_reply *reply) {
    (void)query, (void)identity;
    reply->fail(reply, offer->fabric_name);
}

MCA_EXPORT const mca_transport mca_transport_warp_plugin = {
    MCA_TRANSPORT_HEADER("warp"), .describe = describe, .predict = predict, .open = open_link,
};
