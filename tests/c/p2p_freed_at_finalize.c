// ranks: 2
// At MPI_Finalize, freed sends that nobody receives hold no rank back, and every freed receive that has a send is filled.
#include "check.h"
#include <string.h>
enum { LONG = 3 << 20, KINDS = 3 };
static char out[LONG], in[KINDS][LONG];
int main(void) {
    begin(MPI_THREAD_SINGLE);
    int lengths[KINDS] = {8, 20000, LONG}, peer = 1 - rank;
    MPI_Request request;
    memset(out, 1 + rank, LONG);
    // Rank 1 posts its receives when rank 0 has long been in MPI_Finalize.
    if (rank == 1) away(200);
    for (int kind = 0; kind < KINDS; kind++) {
        MPI_Irecv(in[kind], LONG, MPI_CHAR, peer, kind, WORLD, &request), MPI_Request_free(&request);
        MPI_Isend(out, lengths[kind], MPI_CHAR, peer, kind, WORLD, &request), MPI_Request_free(&request);
        MPI_Isend(out, lengths[kind], MPI_CHAR, peer, 50, WORLD, &request), MPI_Request_free(&request);
        MPI_Issend(out, lengths[kind], MPI_CHAR, peer, 51, WORLD, &request), MPI_Request_free(&request);
    }
    MPI_Finalize();
    for (int kind = 0; kind < KINDS; kind++)
        if (in[kind][0] != 1 + peer || in[kind][lengths[kind] - 1] != 1 + peer) return 1;
    if (rank == 0) puts("ok");
    return 0;
}
