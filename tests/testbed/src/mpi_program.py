"""An MPI program that checks its own answers. Rank 0 prints "right" if all are."""

from array import array

from mpi4py import MPI

world = MPI.COMM_WORLD
rank, size = world.rank, world.size
after, before = (rank + 1) % size, (rank - 1) % size

for length in [0, 1, 1000, 10_000, 1_000_000]:
    assert world.sendrecv(bytes([rank]) * length, dest=after, source=before) == bytes([before]) * length
assert world.alltoall([(rank, to) for to in range(size)]) == [(source, rank) for source in range(size)]
requests = [world.isend(rank, dest=after, tag=3), world.issend(rank, dest=after, tag=4)]
assert world.mprobe(source=MPI.ANY_SOURCE, tag=3).recv() == before
assert world.irecv(tag=4).wait() == before
MPI.Request.waitall(requests)

# More communicators than an endpoint has groups, so that the last are left to the MPI library.
for comm in [world.Split(rank % 2)] + [world.Dup() for _ in range(18)]:
    comm.Barrier()
    for count in [1, 500, 5000]:
        for code in "bHilQfd":
            numbers = array(code, [comm.rank + 1] * count)
            comm.Allreduce(MPI.IN_PLACE, numbers, MPI.SUM if count > 1 else MPI.MAX)
            assert list(numbers) == [sum(range(comm.size + 1)) if count > 1 else comm.size] * count
bits = array("i", [0])
world.Allreduce(array("i", [1 << rank]), bits, MPI.BXOR)
assert bits[0] == (1 << size) - 1

every_other = MPI.INT.Create_vector(3, 1, 2).Commit()
numbers = array("i", range(6) if rank == 1 else [0] * 3)
world.Bcast([numbers, 1, every_other] if rank == 1 else numbers, root=1)
assert rank == 1 or list(numbers) == [0, 2, 4]

world.Barrier()
if rank == 0:
    print("right")
