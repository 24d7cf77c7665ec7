// What only MPICH's library exports.

const char partita_front_end[] = "mpich";

int *const MPI_UNWEIGHTED_ __asm__("MPI_UNWEIGHTED") = MPI_UNWEIGHTED;
int *const MPI_WEIGHTS_EMPTY_ __asm__("MPI_WEIGHTS_EMPTY") = MPI_WEIGHTS_EMPTY;
const MPI_T_pvar_handle MPI_T_PVAR_ALL_HANDLES_ __asm__("MPI_T_PVAR_ALL_HANDLES") = MPI_T_PVAR_ALL_HANDLES;

COPY_ATTRIBUTE(MPIR_Dup_fn)

// For the Fortran bindings, which set the first two.
int *MPI_F_STATUS_IGNORE, *MPI_F_STATUSES_IGNORE;
int MPIR_F08_MPI_STATUS_IGNORE_OBJ[PEER_MPI_F_STATUS_SIZE], MPIR_F08_MPI_STATUSES_IGNORE_OBJ[PEER_MPI_F_STATUS_SIZE];
int *MPI_F08_STATUS_IGNORE = MPIR_F08_MPI_STATUS_IGNORE_OBJ, *MPI_F08_STATUSES_IGNORE = MPIR_F08_MPI_STATUSES_IGNORE_OBJ;
int MPIR_F08_MPI_BOTTOM, MPIR_F08_MPI_IN_PLACE;
int *MPIR_C_MPI_UNWEIGHTED = MPI_UNWEIGHTED, *MPIR_C_MPI_WEIGHTS_EMPTY = MPI_WEIGHTS_EMPTY;

// MPICH 4.0 had these before MPI did.
ALIAS(MPIX_Delete_error_class, MPI_Remove_error_class)
ALIAS(MPIX_Delete_error_code, MPI_Remove_error_code)
ALIAS(MPIX_Delete_error_string, MPI_Remove_error_string)

ALIAS(MPIX_Query_hip_support, MPIX_Query_cuda_support)
ALIAS(MPIX_Query_ze_support, MPIX_Query_cuda_support)

ENTRY(int, MPIX_GPU_query_support, int kind, int *is_supported) {
    if (!is_supported) return export_code(partita_raise(NULL, MPI_ERR_ARG, __func__ + 1, "a pointer argument is null"));
    *is_supported = false;
    return MPI_SUCCESS;
}

REFUSE(MPIX_Async_get_state) REFUSE(MPIX_Async_spawn) REFUSE(MPIX_Async_start)
REFUSE(MPIX_Comm_create_errhandler_x) REFUSE(MPIX_File_create_errhandler_x) REFUSE(MPIX_Session_create_errhandler_x)
REFUSE(MPIX_Win_create_errhandler_x) REFUSE(MPIX_Op_create_x)
REFUSE(MPIX_Grequest_class_allocate) REFUSE(MPIX_Grequest_class_create) REFUSE(MPIX_Grequest_start)
REFUSE(MPIX_Info_set_hex) REFUSE(MPIX_Request_is_complete) REFUSE(MPIX_Type_iov) REFUSE(MPIX_Type_iov_len)
REFUSE(MPIX_Start_progress_thread) REFUSE(MPIX_Stop_progress_thread)
REFUSE(MPIX_Stream_create) REFUSE(MPIX_Stream_free) REFUSE(MPIX_Stream_progress) REFUSE_ON_COMM(MPIX_Comm_get_stream)
REFUSE_ON_COMM(MPIX_Stream_comm_create) REFUSE_ON_COMM(MPIX_Stream_comm_create_multiplex)
REFUSE(MPIX_Wait_enqueue) REFUSE(MPIX_Waitall_enqueue)
REFUSE_ON_COMM(MPIX_Threadcomm_init) REFUSE_ON_COMM(MPIX_Threadcomm_start) REFUSE_ON_COMM(MPIX_Threadcomm_finish)
REFUSE(MPIX_Threadcomm_free) REFUSE_ON_COMM(MPIX_Comm_test_threadcomm)

#define REFUSE_BOTH(name) REFUSE(name) REFUSE(name##_c)
REFUSE_BOTH(MPIX_Stream_send) REFUSE_BOTH(MPIX_Stream_isend) REFUSE_BOTH(MPIX_Stream_recv) REFUSE_BOTH(MPIX_Stream_irecv)
REFUSE_BOTH(MPIX_Send_enqueue) REFUSE_BOTH(MPIX_Isend_enqueue) REFUSE_BOTH(MPIX_Recv_enqueue) REFUSE_BOTH(MPIX_Irecv_enqueue)
REFUSE_BOTH(MPIX_Allreduce_enqueue)

REFUSE_CXX(MPII_Errhandler_set_cxx) REFUSE_CXX(MPII_Keyval_set_proxy) REFUSE_CXX(MPII_Op_set_cxx)
