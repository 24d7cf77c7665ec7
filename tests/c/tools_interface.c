// ranks: 2
// Control variables, performance variables, events and categories.
#include "check.h"
#include <string.h>

#define EXPECT(holds) CHECK(holds, #holds)
#define OK(call) CHECK((call) == MPI_SUCCESS, #call)
typedef unsigned long long number;

static MPI_T_pvar_session session;
static char data[1 << 20];
static int rendezvous_is_checked = 1, peers, rendezvous, freed;
static MPI_Count dropped, last_time;

static MPI_T_cvar_handle cvar(const char *name, MPI_Datatype wanted) {
    int index, count, scope;
    MPI_Datatype type;
    MPI_T_cvar_handle handle;
    OK(MPI_T_cvar_get_index(name, &index));
    OK(MPI_T_cvar_get_info(index, NULL, NULL, NULL, &type, NULL, NULL, NULL, NULL, &scope));
    OK(MPI_T_cvar_handle_alloc(index, NULL, &handle, &count));
    EXPECT(type == wanted && scope == MPI_T_SCOPE_ALL_EQ && count == (type == MPI_CHAR ? 1024 : 1));
    return handle;
}

static MPI_T_pvar_handle pvar(MPI_T_pvar_session in, const char *name, int class) {
    int index, count;
    MPI_T_pvar_handle handle;
    OK(MPI_T_pvar_get_index(name, class, &index));
    OK(MPI_T_pvar_handle_alloc(in, index, NULL, &handle, &count));
    return handle;
}

static number value(MPI_T_pvar_handle handle) {
    number read;
    OK(MPI_T_pvar_read(session, handle, &read));
    return read;
}

static void on_connection(MPI_T_event_instance event, MPI_T_event_registration of, MPI_T_cb_safety safety, void *user) {
    int peer;
    OK(MPI_T_event_read(event, 0, &peer));
    EXPECT(MPI_T_event_read(event, 1, &peer) == MPI_T_ERR_INVALID_INDEX && user == &peers);
    peers |= 1 << peer;
}

static void on_rendezvous(MPI_T_event_instance event, MPI_T_event_registration of, MPI_T_cb_safety safety, void *user) {
    struct { int peer, tag; MPI_Count bytes; } seen;
    MPI_Count time;
    int own;
    if (!rendezvous_is_checked) return;
    OK(MPI_T_event_copy(event, &seen));
    OK(MPI_T_event_get_timestamp(event, &time));
    OK(MPI_Comm_rank(WORLD, &own));
    EXPECT(seen.peer == 1 - own && seen.tag == 9 && seen.bytes == 5000 && time >= last_time);
    last_time = time, rendezvous++;
}

static void on_dropped(MPI_Count count, MPI_T_event_registration of, int source, MPI_T_cb_safety safety, void *user) {
    dropped += count;
}

static void on_free(MPI_T_event_registration of, MPI_T_cb_safety safety, void *user) { ++*(int *)user; }

static MPI_T_event_registration listen(const char *name, MPI_T_event_cb_function *callback) {
    int index;
    MPI_T_event_registration registration;
    OK(MPI_T_event_get_index(name, &index));
    OK(MPI_T_event_handle_alloc(index, NULL, MPI_INFO_NULL, &registration));
    OK(MPI_T_event_register_callback(registration, MPI_T_CB_REQUIRE_THREAD_SAFE, MPI_INFO_NULL, &peers, callback));
    OK(MPI_T_event_set_dropped_handler(registration, on_dropped));
    return registration;
}

static void categories_hold_everything_once(void) {
    int count, cvars, pvars, events;
    MPI_T_category_get_num(&count), MPI_T_cvar_get_num(&cvars), MPI_T_pvar_get_num(&pvars), MPI_T_event_get_num(&events);
    for (int i = 0, c, p, e; i < count; i++) {
        OK(MPI_T_category_get_info(i, NULL, NULL, NULL, NULL, &c, &p, NULL));
        OK(MPI_T_category_get_num_events(i, &e));
        cvars -= c, pvars -= p, events -= e;
    }
    EXPECT(!cvars && !pvars && !events);
}

int main(void) {
    int provided, truth;
    number limit = 4096, bad = 2000000, taken;
    double seconds;
    char text[1024];
    OK(MPI_T_init_thread(MPI_THREAD_SINGLE, &provided));
    categories_hold_everything_once();
    MPI_T_cvar_handle eager = cvar("PARTITA_MESSAGE_EAGER_LIMIT", MPI_UNSIGNED_LONG_LONG), log = cvar("PARTITA_LOG", MPI_CHAR);
    OK(MPI_T_cvar_write(eager, &limit));
    OK(MPI_T_cvar_write(log, "error"));
    EXPECT(MPI_T_cvar_write(log, "loud") == MPI_T_ERR_INVALID);
    EXPECT(MPI_T_cvar_write(cvar("PARTITA_PROGRESS_SPIN_MICROSECONDS", MPI_UNSIGNED_LONG_LONG), &bad) == MPI_T_ERR_INVALID);
    OK(MPI_T_pvar_session_create(&session));
    MPI_T_pvar_handle inlined = pvar(session, "inline_bytes", MPI_T_PVAR_CLASS_AGGREGATE);
    MPI_T_event_registration connections = listen("connection_opened", on_connection);
    EXPECT(value(inlined) == 0);

    begin(MPI_THREAD_SINGLE);
    OK(MPI_T_cvar_read(log, text));
    OK(MPI_T_cvar_read(cvar("PARTITA_STALL_SECONDS", MPI_DOUBLE), &seconds));
    OK(MPI_T_cvar_read(cvar("PARTITA_PROFILE", MPI_INT), &truth));
    EXPECT(!strcmp(text, "error") && seconds == 60 && !truth && MPI_T_cvar_write(eager, &limit) == MPI_T_ERR_CVAR_SET_NEVER);
    MPI_Barrier(WORLD);

    MPI_T_pvar_session other;
    OK(MPI_T_pvar_session_create(&other));
    MPI_T_pvar_handle idle = pvar(other, "inline_bytes", MPI_T_PVAR_CLASS_AGGREGATE),
                      waited = pvar(session, "rendezvous_bytes", MPI_T_PVAR_CLASS_AGGREGATE),
                      posted = pvar(session, "posted_receives", MPI_T_PVAR_CLASS_LEVEL),
                      unexpected = pvar(session, "unexpected_messages", MPI_T_PVAR_CLASS_LEVEL);
    MPI_T_event_registration sends = listen("rendezvous_started", on_rendezvous);
    OK(MPI_T_pvar_start(session, MPI_T_PVAR_ALL_HANDLES));
    MPI_Request requests[2];
    MPI_Irecv(data, 5000, MPI_CHAR, 1 - rank, 8, WORLD, requests);
    for (int tag = 0; tag < 3; tag++) MPI_Send(data + 5000, 100, MPI_CHAR, 1 - rank, tag, WORLD);
    MPI_Isend(data + 5000, 5000, MPI_CHAR, 1 - rank, 9, WORLD, requests + 1);
    MPI_Probe(1 - rank, 9, WORLD, MPI_STATUS_IGNORE);
    // The written limit has made 5000 bytes wait for their receive.
    EXPECT(value(posted) == 1 && value(unexpected) == 4 && value(inlined) == 300 && value(waited) == 5000);
    EXPECT(rendezvous == 1 && peers & 1 << (1 - rank));
    EXPECT(value(pvar(session, "local_connections", MPI_T_PVAR_CLASS_LEVEL)) +
           value(pvar(session, "network_connections", MPI_T_PVAR_CLASS_LEVEL)) == 1);
    OK(MPI_T_pvar_stop(session, inlined));
    MPI_Barrier(WORLD);
    MPI_Send(data + 5000, 1, MPI_CHAR, 1 - rank, 8, WORLD);
    for (int i = 0; i < 4; i++) MPI_Recv(data + 10000, 5000, MPI_CHAR, 1 - rank, MPI_ANY_TAG, WORLD, MPI_STATUS_IGNORE);
    MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    OK(MPI_T_pvar_readreset(session, inlined, &taken));
    EXPECT(taken == 300 && value(inlined) == 0 && value(posted) == 0 && value(unexpected) == 0);
    // The peer's next message must not arrive before the queue has been read.
    MPI_Barrier(WORLD);
    OK(MPI_T_pvar_read(other, idle, &taken));
    EXPECT(taken == 0 && MPI_T_pvar_read(session, idle, &taken) == MPI_T_ERR_INVALID_HANDLE);
    EXPECT(MPI_T_pvar_stop(session, posted) == MPI_T_ERR_PVAR_NO_STARTSTOP);
    EXPECT(MPI_T_pvar_reset(session, posted) == MPI_T_ERR_PVAR_NO_WRITE);

    MPI_T_pvar_handle registered = pvar(session, "registrations", MPI_T_PVAR_CLASS_COUNTER),
                      hits = pvar(session, "cache_hits", MPI_T_PVAR_CLASS_COUNTER);
    OK(MPI_T_pvar_start(session, MPI_T_PVAR_ALL_HANDLES));
    OK(MPI_T_cvar_read(cvar("PARTITA_TRANSPORT", MPI_CHAR), text));
    char *heap = calloc(2, sizeof data);
    rendezvous_is_checked = 0;
    for (int i = 0; i < 3; i++)
        MPI_Sendrecv(heap, sizeof data, MPI_CHAR, 1 - rank, 0, heap + sizeof data, sizeof data, MPI_CHAR, 1 - rank, 0, WORLD,
                     MPI_STATUS_IGNORE);
    rendezvous_is_checked = 1;
    // Only some of libfabric's providers register memory, and TCP does so if native operations are forced.
    if (strcmp(text, "ofi") && !getenv("PARTITA_OFI_OPERATIONS"))
        EXPECT(strcmp(text, "verbs") ? value(registered) + value(hits) == 0 : value(registered) + value(hits) >= 3);

    // One call makes more events than the queue holds.
    enum { MANY = 4200 };
    static MPI_Request many[MANY];
    for (int i = 0; i < MANY; i++) MPI_Send_init(data, 5000, MPI_CHAR, 1 - rank, 9, WORLD, many + i);
    MPI_Startall(MANY, many);
    EXPECT(dropped > 0 && rendezvous + dropped == 1 + MANY);
    for (int i = 0; i < MANY; i++) MPI_Recv(data + 10000, 5000, MPI_CHAR, 1 - rank, 9, WORLD, MPI_STATUS_IGNORE);
    MPI_Waitall(MANY, many, MPI_STATUSES_IGNORE);

    OK(MPI_T_event_handle_free(sends, &freed, on_free));
    EXPECT(freed == 1 && MPI_T_event_handle_free(sends, NULL, NULL) == MPI_T_ERR_INVALID_HANDLE);
    OK(MPI_T_event_handle_free(connections, NULL, NULL));
    OK(MPI_T_finalize());
    EXPECT(MPI_T_pvar_read(session, posted, &taken) == MPI_T_ERR_NOT_INITIALIZED);
    return end();
}
