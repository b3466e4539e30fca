/* Every rank sends 1 MiB to the next, and prints the sender's rank as it arrived. */
#include <mpi.h>
#include <stdio.h>

enum { COUNT = 1 << 18 };
static int sent[COUNT], received[COUNT];

int main(int argc, char **argv) {
    int rank, size;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    sent[COUNT - 1] = rank;
    MPI_Sendrecv(sent, COUNT, MPI_INT, (rank + 1) % size, 0, received, COUNT, MPI_INT,
                 MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    printf("%d heard from %d\n", rank, received[COUNT - 1]);
    return MPI_Finalize();
}
