! mpif.h, in fixed form. It runs on 2 ranks, built for any of the ABIs.
      program include
      implicit none
      include 'mpif.h'
      integer e, rank, size, length, op, handler, key, extra, value
      integer which, copy, pair, info, barriers, handled
      integer x(2), all(2), requests(2), status(MPI_STATUS_SIZE)
      integer(kind=MPI_ADDRESS_KIND) address(1)
      logical flag
      character*(MPI_MAX_LIBRARY_VERSION_STRING) version
      character*12 name
      double precision start
      common /counts/ barriers, handled
      external digits, note
      barriers = 0
      call MPI_INIT(e)
      start = MPI_WTIME()
      call MPI_GET_LIBRARY_VERSION(version, length, e)
      call check(1, version(1:7) .eq. 'Partita')
      call check(2, length .eq. len_trim(version))
      call MPI_COMM_RANK(MPI_COMM_WORLD, rank, e)
      call MPI_COMM_SIZE(MPI_COMM_WORLD, size, e)
      call check(3, size .eq. 2 .and. e .eq. MPI_SUCCESS)

! A user's operation, in place.
      call MPI_OP_CREATE(digits, .false., op, e)
      all(1) = rank + 1
      call MPI_ALLREDUCE(MPI_IN_PLACE, all, 1, MPI_INTEGER, op,
     &     MPI_COMM_WORLD, e)
      call check(4, all(1) .eq. 12)
      call MPI_OP_FREE(op, e)
      call check(5, op .eq. MPI_OP_NULL)

! MPI_BOTTOM, statuses, and indices from 1.
      x(1) = 0
      x(2) = 10 + rank
      call MPI_GET_ADDRESS(x, address(1), e)
      all(1) = 1
      call MPI_TYPE_CREATE_HINDEXED(1, all, address, MPI_INTEGER, pair,
     &     e)
      call MPI_TYPE_COMMIT(pair, e)
      requests(1) = MPI_REQUEST_NULL
      call receive(MPI_BOTTOM, pair, requests(2))
      call MPI_SEND(x(2), 1, MPI_INTEGER, 1 - rank, 7, MPI_COMM_WORLD,
     &     e)
      call MPI_WAITANY(2, requests, which, status, e)
      call MPI_F_SYNC_REG(x)
      call check(6, which .eq. 2 .and. x(1) .eq. 11 - rank)
      call check(7, status(MPI_SOURCE) .eq. 1 - rank)
      call check(8, status(MPI_TAG) .eq. 7)
      call check(9, requests(2) .eq. MPI_REQUEST_NULL)
      call MPI_WAITANY(2, requests, which, MPI_STATUS_IGNORE, e)
      call check(10, which .eq. MPI_UNDEFINED)
      call check(11, MPI_STATUS_IGNORE(MPI_TAG) .eq. 0)

! Attributes of MPI 1.
      call MPI_ATTR_GET(MPI_COMM_WORLD, MPI_TAG_UB, value, flag, e)
      call check(12, flag .and. value .ge. 32767)
      extra = 0
      call MPI_KEYVAL_CREATE(MPI_DUP_FN, MPI_NULL_DELETE_FN, key, extra,
     &     e)
      call MPI_ATTR_PUT(MPI_COMM_WORLD, key, -5, e)
      call MPI_COMM_DUP(MPI_COMM_WORLD, copy, e)
      call MPI_ATTR_GET(copy, key, value, flag, e)
      call check(13, flag .and. value .eq. -5)

! Strings lose their padding on the way in, and get it on the way out.
      call MPI_COMM_SET_NAME(copy, ' a name  ', e)
      call MPI_COMM_GET_NAME(copy, name, length, e)
      call check(14, name .eq. ' a name' .and. length .eq. 7)
      call MPI_INFO_CREATE(info, e)
      call MPI_INFO_SET(info, ' key ', ' some value ', e)
      call MPI_INFO_GET(info, 'key', 4, name, flag, e)
      call check(15, flag .and. name .eq. 'some')

! An error handler, set by calls that MPI 3.0 removed.
      call MPI_ERRHANDLER_CREATE(note, handler, e)
      call MPI_ERRHANDLER_SET(copy, handler, e)
      call MPI_SEND(x(1), 1, MPI_INTEGER, 9, 0, copy, e)
      call MPI_ERROR_CLASS(e, value, which)
      call check(16, value .eq. MPI_ERR_RANK .and. handled .eq. copy)

      call MPI_BARRIER(copy, e)
      call check(17, barriers .eq. 1 .and. MPI_WTIME() .gt. start)
      call MPI_FINALIZE(e)
      print '(a)', 'ok'
      end

      subroutine receive(buffer, datatype, request)
      implicit none
      include 'mpif.h'
      integer buffer, datatype, request, e
      call MPI_IRECV(buffer, 1, datatype, MPI_ANY_SOURCE, MPI_ANY_TAG,
     &     MPI_COMM_WORLD, request, e)
      end

      subroutine digits(in, inout, length, datatype)
      implicit none
      include 'mpif.h'
      integer length, datatype, in(length), inout(length)
      call check(18, datatype .eq. MPI_INTEGER)
      inout = 10 * in + inout
      end

      subroutine note(comm, code)
      integer comm, code, barriers, handled
      common /counts/ barriers, handled
      if (code .ne. 0) handled = comm
      end

! The profiling interface.
      subroutine MPI_BARRIER(comm, e)
      integer comm, e, barriers, handled
      common /counts/ barriers, handled
      barriers = barriers + 1
      call PMPI_BARRIER(comm, e)
      end

      subroutine check(number, holds)
      integer number
      logical holds
      if (holds) return
      print *, 'check', number, 'failed'
      stop 1
      end
