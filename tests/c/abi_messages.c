// ranks: 2
// Every send mode, probes, cancellation, and every way to complete a request.
#include "abi.h"

enum { LARGE = 270000 };
static int peer, flag, in[LARGE], out[LARGE];
static MPI_Status status, statuses[3];
static MPI_Request requests[3];

static void every_mode_delivers(void) {
    int (*modes[])(const void *, int, MPI_Datatype, int, int, MPI_Comm, MPI_Request *) = {
        MPI_Isend, MPI_Issend, MPI_Ibsend, MPI_Irsend, MPI_Send_init, MPI_Ssend_init, MPI_Bsend_init, MPI_Rsend_init};
    void *buffer;
    MPI_Buffer_attach(MPI_BUFFER_AUTOMATIC, 0);
    for (int mode = 0; mode < 16; mode++) {
        int count = mode < 8 ? 3 : LARGE;
        out[count - 1] = mode + rank;
        MPI_Irecv(in, LARGE, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &requests[0]);
        MPI_Barrier(WORLD);
        modes[mode % 8](out, count, MPI_INT, peer, mode, WORLD, &requests[1]);
        if (mode % 8 >= 4) MPI_Start(&requests[1]);
        MPI_Waitall(2, requests, statuses);
        EXPECT(statuses[0].MPI_SOURCE == peer && statuses[0].MPI_TAG == mode && count_of(statuses, MPI_INT) == count);
        EXPECT(in[count - 1] == mode + peer && (requests[1] != MPI_REQUEST_NULL) == (mode % 8 >= 4));
        if (mode % 8 >= 4) MPI_Request_free(&requests[1]);
    }
    MPI_Buffer_detach(&buffer, &flag), EXPECT(buffer == MPI_BUFFER_AUTOMATIC);
}

static void a_buffered_send_needs_room_but_no_receiver(void) {
    static char room[sizeof out + MPI_BSEND_OVERHEAD];
    void *buffer;
    return_errors(1);
    REFUSED(MPI_ERR_BUFFER, MPI_Bsend(out, 1, MPI_INT, peer, 0, WORLD));
    return_errors(0);
    MPI_Comm_attach_buffer(WORLD, room, sizeof room);
    out[5] = 55, MPI_Bsend(out, LARGE, MPI_INT, peer, 0, WORLD), out[5] = 0;
    MPI_Comm_iflush_buffer(WORLD, requests);
    MPI_Recv(in, LARGE, MPI_INT, peer, 0, WORLD, MPI_STATUS_IGNORE);
    MPI_Wait(requests, MPI_STATUS_IGNORE);
    MPI_Comm_detach_buffer(WORLD, &buffer, &flag);
    EXPECT(in[5] == 55 && buffer == room && flag == sizeof room);
}

static void probes_see_what_receives_get(void) {
    MPI_Message message;
    MPI_Isend(out, 7, MPI_INT, peer, 9, WORLD, requests);
    MPI_Probe(MPI_ANY_SOURCE, 9, WORLD, &status), EXPECT(count_of(&status, MPI_INT) == 7);
    EXPECT(count_of(&status, MPI_DOUBLE) == MPI_UNDEFINED);
    MPI_Mprobe(peer, 9, WORLD, &message, &status);
    MPI_Iprobe(peer, 9, WORLD, &flag, &status), EXPECT(!flag);
    MPI_Mrecv(in, 7, MPI_INT, &message, &status), EXPECT(message == MPI_MESSAGE_NULL && status.MPI_TAG == 9);
    MPI_Wait(requests, MPI_STATUS_IGNORE);
    MPI_Mprobe(MPI_PROC_NULL, 0, WORLD, &message, &status), EXPECT(message == MPI_MESSAGE_NO_PROC);
    MPI_Imrecv(in, 7, MPI_INT, &message, requests), MPI_Wait(requests, &status);
    EXPECT(status.MPI_SOURCE == MPI_PROC_NULL && count_of(&status, MPI_INT) == 0);
}

static void exchanges_replace_their_buffer(void) {
    in[0] = rank;
    MPI_Sendrecv_replace(in, LARGE, MPI_INT, peer, 1, peer, 1, WORLD, &status), EXPECT(in[0] == peer);
    MPI_Isendrecv_replace(in, LARGE, MPI_INT, peer, 2, peer, 2, WORLD, requests), MPI_Wait(requests, &status);
    EXPECT(in[0] == rank && status.MPI_TAG == 2);
}

static void arrays_of_requests_complete_one_by_one(void) {
    int index, done, indices[3];
    requests[0] = MPI_REQUEST_NULL;
    MPI_Irecv(in, 1, MPI_INT, peer, 1, WORLD, &requests[1]), MPI_Irecv(in + 1, 1, MPI_INT, peer, 2, WORLD, &requests[2]);
    MPI_Testany(3, requests, &index, &flag, &status), EXPECT(!flag && index == MPI_UNDEFINED);
    MPI_Barrier(WORLD);
    MPI_Send(out, 1, MPI_INT, peer, 2, WORLD);
    do MPI_Request_get_status_any(3, requests, &index, &flag, &status);
    while (!flag);
    MPI_Testall(3, requests, &flag, statuses), EXPECT(!flag && index == 2 && requests[2] != MPI_REQUEST_NULL);
    MPI_Waitsome(3, requests, &done, indices, statuses), EXPECT(done == 1 && indices[0] == 2 && statuses->MPI_TAG == 2);
    MPI_Cancel(&requests[1]), MPI_Waitany(3, requests, &index, &status), MPI_Test_cancelled(&status, &flag);
    EXPECT(index == 1 && flag);
    MPI_Testsome(3, requests, &done, indices, statuses), EXPECT(done == MPI_UNDEFINED);
}

static void some_means_all_that_have_arrived(void) {
    int done, indices[3];
    for (int tag = 0; tag < 3; tag++) MPI_Irecv(in + tag, 1, MPI_INT, rank, tag, WORLD, &requests[tag]);
    for (int tag = 0; tag < 3; tag++) MPI_Ssend(&tag, 1, MPI_INT, rank, tag, WORLD);
    MPI_Testsome(3, requests, &done, indices, statuses), EXPECT(done == 3 && in[2] == 2);
}

static void a_short_synchronous_send_can_be_truncated_or_cancelled(void) {
    in[1] = -1, out[0] = 8;
    MPI_Issend(out, 2, MPI_INT, peer, 3, WORLD, &requests[0]), MPI_Issend(out, 2, MPI_INT, peer, 4, WORLD, &requests[1]);
    MPI_Cancel(&requests[1]), MPI_Wait(&requests[1], &status), MPI_Test_cancelled(&status, &flag), EXPECT(flag);
    return_errors(1);
    REFUSED(MPI_ERR_TRUNCATE, MPI_Recv(in, 1, MPI_INT, peer, 3, WORLD, &status));
    return_errors(0);
    MPI_Wait(&requests[0], &status), MPI_Test_cancelled(&status, &flag), EXPECT(!flag && in[0] == 8 && in[1] == -1);
}

static void truncation_is_reported_even_after_the_communicator_is_freed(void) {
    MPI_Comm comm;
    MPI_Comm_dup(WORLD, &comm), MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
    in[1] = -1, out[1] = 1;
    MPI_Irecv(in, 1, MPI_INT, peer, 0, comm, &requests[0]), MPI_Isend(out, 2, MPI_INT, peer, 0, comm, &requests[1]);
    MPI_Comm_free(&comm);
    REFUSED(MPI_ERR_IN_STATUS, MPI_Waitall(2, requests, statuses));
    EXPECT(statuses[0].MPI_ERROR == MPI_ERR_TRUNCATE && statuses[1].MPI_ERROR == MPI_SUCCESS && in[1] == -1);
}

static void freed_receives_are_still_filled(void) {
    enum { FREED = 600 };
    for (int i = 0; i < FREED; i++) {
        in[i] = -1;
        MPI_Irecv(in + i, 1, MPI_INT, peer, 5, WORLD, requests), MPI_Request_free(requests);
        if (i % 100 < 99) continue;
        MPI_Irecv(in + FREED, 1, MPI_INT, peer, 6, WORLD, requests);
        MPI_Barrier(WORLD);
        for (int value = i - 99; value <= i; value++) MPI_Send(&value, 1, MPI_INT, peer, 5, WORLD);
        MPI_Test(requests, &flag, &status), EXPECT(!flag);
        MPI_Barrier(WORLD);
        MPI_Send(&i, 1, MPI_INT, peer, 6, WORLD), MPI_Wait(requests, &status), EXPECT(in[FREED] == i);
    }
    for (int i = 0; i < FREED; i++) EXPECT(in[i] == i);
}

// Among the messages are some out of turn, some too long for their receives, and some for receives with gaps.
static void waitall_matches_a_stream_in_order(void) {
    enum { STREAM = 300, ROOM = 4 };
    static MPI_Request stream[STREAM];
    static MPI_Status ends[STREAM];
    MPI_Datatype gaps;
    MPI_Type_vector(2, 1, 2, MPI_INT, &gaps), MPI_Type_commit(&gaps);
    return_errors(1);
    for (int odd = 0; odd < 48; odd++) {
        int at = 6 * odd, swapped = odd % 3 == 0, truncated = odd % 3 == 1, scattered = odd % 3 == 2;
        memset(in, 0, STREAM * ROOM * sizeof *in);
        for (int i = 0; i < STREAM; i++) {
            int count = i == at && !swapped ? 1 : 2;
            MPI_Irecv(in + ROOM * i, count, i == at && scattered ? gaps : MPI_INT, peer, i, WORLD, stream + i);
        }
        MPI_Barrier(WORLD);
        for (int i = 0; i < STREAM; i++) {
            int tag = swapped && i / 2 == at / 2 ? i ^ 1 : i;
            MPI_Send((int[]){tag + 1, odd + 1}, 2, MPI_INT, peer, tag, WORLD);
        }
        EXPECT(class_of(MPI_Waitall(STREAM, stream, ends)) == (truncated ? MPI_ERR_IN_STATUS : MPI_SUCCESS));
        for (int i = 0; i < STREAM; i++) {
            int *got = in + ROOM * i, plain = i != at || swapped;
            EXPECT(ends[i].MPI_TAG == i && ends[i].MPI_SOURCE == peer && got[0] == i + 1);
            EXPECT(got[1] == (plain ? odd + 1 : 0) && got[2] == (!plain && scattered ? odd + 1 : 0));
        }
    }
    return_errors(0);
    MPI_Type_free(&gaps);
}

static int query(void *calls, MPI_Status *status) { return MPI_Status_set_elements(status, MPI_INT, 4); }
static int release(void *calls) { return *(int *)calls += 1, MPI_SUCCESS; }
static int cancel(void *calls, int complete) { return *(int *)calls += 10, MPI_SUCCESS; }

static void a_generalized_request_runs_its_callbacks(void) {
    int calls = 0;
    MPI_Grequest_start(query, release, cancel, &calls, requests);
    MPI_Cancel(requests), MPI_Test(requests, &flag, &status), EXPECT(!flag && calls == 10);
    MPI_Grequest_complete(requests[0]), MPI_Wait(requests, &status);
    EXPECT(calls == 11 && count_of(&status, MPI_INT) == 4 && requests[0] == MPI_REQUEST_NULL);
}

int main(void) {
    begin(MPI_THREAD_SINGLE);
    peer = 1 - rank;
    every_mode_delivers();
    a_buffered_send_needs_room_but_no_receiver();
    probes_see_what_receives_get();
    exchanges_replace_their_buffer();
    arrays_of_requests_complete_one_by_one();
    some_means_all_that_have_arrived();
    a_short_synchronous_send_can_be_truncated_or_cancelled();
    truncation_is_reported_even_after_the_communicator_is_freed();
    freed_receives_are_still_filled();
    waitall_matches_a_stream_in_order();
    a_generalized_request_runs_its_callbacks();
    return end();
}
