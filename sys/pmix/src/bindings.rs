pub const PMIX_HOSTNAME: &::std::ffi::CStr = c"pmix.hname";
pub const PMIX_JOB_SIZE: &::std::ffi::CStr = c"pmix.job.size";
pub const PMIX_SUCCESS: u32 = 0;
pub const PMIX_STRING: u32 = 3;
pub const PMIX_UINT32: u32 = 14;
pub const PMIX_BYTE_OBJECT: u32 = 27;
pub const PMIX_GLOBAL: u32 = 3;
pub type __pid_t = ::std::os::raw::c_int;
pub type __time_t = ::std::os::raw::c_long;
pub type __suseconds_t = ::std::os::raw::c_long;
pub type pid_t = __pid_t;
pub type time_t = __time_t;
#[repr(C)]
#[derive(Default, Copy, Clone)]
pub struct timeval {
    pub tv_sec: __time_t,
    pub tv_usec: __suseconds_t,
}
pub type pmix_nspace_t = [::std::os::raw::c_char; 256usize];
pub type pmix_key_t = [::std::os::raw::c_char; 512usize];
pub type pmix_rank_t = u32;
pub type pmix_proc_state_t = u8;
pub type pmix_job_state_t = u8;
pub type pmix_status_t = ::std::os::raw::c_int;
pub type pmix_data_type_t = u16;
pub type pmix_scope_t = u8;
pub type pmix_data_range_t = u8;
pub type pmix_persistence_t = u8;
pub type pmix_info_directives_t = u32;
pub type pmix_alloc_directive_t = u8;
pub type pmix_coord_view_t = u8;
#[repr(C)]
#[derive(Copy, Clone)]
pub struct pmix_coord {
    pub view: pmix_coord_view_t,
    pub coord: *mut u32,
    pub dims: usize,
}
impl Default for pmix_coord {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
pub type pmix_coord_t = pmix_coord;
pub type pmix_link_state_t = u8;
#[repr(C)]
#[derive(Copy, Clone)]
pub struct pmix_cpuset_t {
    pub source: *mut ::std::os::raw::c_char,
    pub bitmap: *mut ::std::os::raw::c_void,
}
impl Default for pmix_cpuset_t {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
#[repr(C)]
#[derive(Copy, Clone)]
pub struct pmix_topology_t {
    pub source: *mut ::std::os::raw::c_char,
    pub topology: *mut ::std::os::raw::c_void,
}
impl Default for pmix_topology_t {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
pub type pmix_locality_t = u16;
#[repr(C)]
#[derive(Copy, Clone)]
pub struct pmix_geometry {
    pub fabric: usize,
    pub uuid: *mut ::std::os::raw::c_char,
    pub osname: *mut ::std::os::raw::c_char,
    pub coordinates: *mut pmix_coord_t,
    pub ncoords: usize,
}
impl Default for pmix_geometry {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
pub type pmix_geometry_t = pmix_geometry;
pub type pmix_device_type_t = u64;
#[repr(C)]
#[derive(Copy, Clone)]
pub struct pmix_device_distance {
    pub uuid: *mut ::std::os::raw::c_char,
    pub osname: *mut ::std::os::raw::c_char,
    pub type_: pmix_device_type_t,
    pub mindist: u16,
    pub maxdist: u16,
}
impl Default for pmix_device_distance {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
pub type pmix_device_distance_t = pmix_device_distance;
#[repr(C)]
#[derive(Copy, Clone)]
pub struct pmix_byte_object {
    pub bytes: *mut ::std::os::raw::c_char,
    pub size: usize,
}
impl Default for pmix_byte_object {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
pub type pmix_byte_object_t = pmix_byte_object;
#[repr(C)]
#[derive(Copy, Clone)]
pub struct pmix_endpoint {
    pub uuid: *mut ::std::os::raw::c_char,
    pub osname: *mut ::std::os::raw::c_char,
    pub endpt: pmix_byte_object_t,
}
impl Default for pmix_endpoint {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
pub type pmix_endpoint_t = pmix_endpoint;
#[repr(C)]
#[derive(Copy, Clone)]
pub struct pmix_envar_t {
    pub envar: *mut ::std::os::raw::c_char,
    pub value: *mut ::std::os::raw::c_char,
    pub separator: ::std::os::raw::c_char,
}
impl Default for pmix_envar_t {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
#[repr(C)]
#[derive(Copy, Clone)]
pub struct pmix_proc {
    pub nspace: pmix_nspace_t,
    pub rank: pmix_rank_t,
}
impl Default for pmix_proc {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
pub type pmix_proc_t = pmix_proc;
#[repr(C)]
#[derive(Copy, Clone)]
pub struct pmix_proc_info {
    pub proc_: pmix_proc_t,
    pub hostname: *mut ::std::os::raw::c_char,
    pub executable_name: *mut ::std::os::raw::c_char,
    pub pid: pid_t,
    pub exit_code: ::std::os::raw::c_int,
    pub state: pmix_proc_state_t,
}
impl Default for pmix_proc_info {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
pub type pmix_proc_info_t = pmix_proc_info;
#[repr(C)]
#[derive(Copy, Clone)]
pub struct pmix_data_array {
    pub type_: pmix_data_type_t,
    pub size: usize,
    pub array: *mut ::std::os::raw::c_void,
}
impl Default for pmix_data_array {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
pub type pmix_data_array_t = pmix_data_array;
#[repr(C)]
#[derive(Copy, Clone)]
pub struct pmix_data_buffer {
    pub base_ptr: *mut ::std::os::raw::c_char,
    pub pack_ptr: *mut ::std::os::raw::c_char,
    pub unpack_ptr: *mut ::std::os::raw::c_char,
    pub bytes_allocated: usize,
    pub bytes_used: usize,
}
impl Default for pmix_data_buffer {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
pub type pmix_data_buffer_t = pmix_data_buffer;
#[repr(C)]
#[derive(Copy, Clone)]
pub struct pmix_proc_stats {
    pub node: *mut ::std::os::raw::c_char,
    pub proc_: pmix_proc_t,
    pub pid: pid_t,
    pub cmd: *mut ::std::os::raw::c_char,
    pub state: ::std::os::raw::c_char,
    pub time: timeval,
    pub percent_cpu: f32,
    pub priority: i32,
    pub num_threads: u16,
    pub pss: f32,
    pub vsize: f32,
    pub rss: f32,
    pub peak_vsize: f32,
    pub processor: u16,
    pub sample_time: timeval,
}
impl Default for pmix_proc_stats {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
pub type pmix_proc_stats_t = pmix_proc_stats;
#[repr(C)]
#[derive(Copy, Clone)]
pub struct pmix_disk_stats_t {
    pub disk: *mut ::std::os::raw::c_char,
    pub num_reads_completed: u64,
    pub num_reads_merged: u64,
    pub num_sectors_read: u64,
    pub milliseconds_reading: u64,
    pub num_writes_completed: u64,
    pub num_writes_merged: u64,
    pub num_sectors_written: u64,
    pub milliseconds_writing: u64,
    pub num_ios_in_progress: u64,
    pub milliseconds_io: u64,
    pub weighted_milliseconds_io: u64,
}
impl Default for pmix_disk_stats_t {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
#[repr(C)]
#[derive(Copy, Clone)]
pub struct pmix_net_stats_t {
    pub net_interface: *mut ::std::os::raw::c_char,
    pub num_bytes_recvd: u64,
    pub num_packets_recvd: u64,
    pub num_recv_errs: u64,
    pub num_bytes_sent: u64,
    pub num_packets_sent: u64,
    pub num_send_errs: u64,
}
impl Default for pmix_net_stats_t {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
#[repr(C)]
#[derive(Copy, Clone)]
pub struct pmix_node_stats_t {
    pub node: *mut ::std::os::raw::c_char,
    pub la: f32,
    pub la5: f32,
    pub la15: f32,
    pub total_mem: f32,
    pub free_mem: f32,
    pub buffers: f32,
    pub cached: f32,
    pub swap_cached: f32,
    pub swap_total: f32,
    pub swap_free: f32,
    pub mapped: f32,
    pub sample_time: timeval,
    pub diskstats: *mut pmix_disk_stats_t,
    pub ndiskstats: usize,
    pub netstats: *mut pmix_net_stats_t,
    pub nnetstats: usize,
}
impl Default for pmix_node_stats_t {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
#[repr(C)]
#[derive(Copy, Clone)]
pub struct pmix_value {
    pub type_: pmix_data_type_t,
    pub data: pmix_value__bindgen_ty_1,
}
#[repr(C)]
#[derive(Copy, Clone)]
pub union pmix_value__bindgen_ty_1 {
    pub flag: bool,
    pub byte: u8,
    pub string: *mut ::std::os::raw::c_char,
    pub size: usize,
    pub pid: pid_t,
    pub integer: ::std::os::raw::c_int,
    pub int8: i8,
    pub int16: i16,
    pub int32: i32,
    pub int64: i64,
    pub uint: ::std::os::raw::c_uint,
    pub uint8: u8,
    pub uint16: u16,
    pub uint32: u32,
    pub uint64: u64,
    pub fval: f32,
    pub dval: f64,
    pub tv: timeval,
    pub time: time_t,
    pub status: pmix_status_t,
    pub rank: pmix_rank_t,
    pub nspace: *mut pmix_nspace_t,
    pub proc_: *mut pmix_proc_t,
    pub bo: pmix_byte_object_t,
    pub persist: pmix_persistence_t,
    pub scope: pmix_scope_t,
    pub range: pmix_data_range_t,
    pub state: pmix_proc_state_t,
    pub pinfo: *mut pmix_proc_info_t,
    pub darray: *mut pmix_data_array_t,
    pub ptr: *mut ::std::os::raw::c_void,
    pub adir: pmix_alloc_directive_t,
    pub envar: pmix_envar_t,
    pub coord: *mut pmix_coord_t,
    pub linkstate: pmix_link_state_t,
    pub jstate: pmix_job_state_t,
    pub topo: *mut pmix_topology_t,
    pub cpuset: *mut pmix_cpuset_t,
    pub locality: pmix_locality_t,
    pub geometry: *mut pmix_geometry_t,
    pub devtype: pmix_device_type_t,
    pub devdist: *mut pmix_device_distance_t,
    pub endpoint: *mut pmix_endpoint_t,
    pub dbuf: *mut pmix_data_buffer_t,
    pub pstats: *mut pmix_proc_stats_t,
    pub dkstats: *mut pmix_disk_stats_t,
    pub netstats: *mut pmix_net_stats_t,
    pub ndstats: *mut pmix_node_stats_t,
}
impl Default for pmix_value__bindgen_ty_1 {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
impl Default for pmix_value {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
pub type pmix_value_t = pmix_value;
#[repr(C)]
#[derive(Copy, Clone)]
pub struct pmix_info {
    pub key: pmix_key_t,
    pub flags: pmix_info_directives_t,
    pub value: pmix_value_t,
}
impl Default for pmix_info {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
pub type pmix_info_t = pmix_info;
#[repr(C)]
#[derive(Copy, Clone)]
pub struct pmix_pdata {
    pub proc_: pmix_proc_t,
    pub key: pmix_key_t,
    pub value: pmix_value_t,
}
impl Default for pmix_pdata {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
pub type pmix_pdata_t = pmix_pdata;
#[repr(C)]
#[derive(Copy, Clone)]
pub struct pmix_app {
    pub cmd: *mut ::std::os::raw::c_char,
    pub argv: *mut *mut ::std::os::raw::c_char,
    pub env: *mut *mut ::std::os::raw::c_char,
    pub cwd: *mut ::std::os::raw::c_char,
    pub maxprocs: ::std::os::raw::c_int,
    pub info: *mut pmix_info_t,
    pub ninfo: usize,
}
impl Default for pmix_app {
    fn default() -> Self {
        let mut s = ::std::mem::MaybeUninit::<Self>::uninit();
        unsafe {
            ::std::ptr::write_bytes(s.as_mut_ptr(), 0, 1);
            s.assume_init()
        }
    }
}
pub type pmix_app_t = pmix_app;
pub struct Library {
    __library: ::libloading::Library,
    pub PMIx_Init: unsafe extern "C" fn(proc_: *mut pmix_proc_t, info: *mut pmix_info_t, ninfo: usize) -> pmix_status_t,
    pub PMIx_Finalize: unsafe extern "C" fn(info: *const pmix_info_t, ninfo: usize) -> pmix_status_t,
    pub PMIx_Abort: unsafe extern "C" fn(
        status: ::std::os::raw::c_int,
        msg: *const ::std::os::raw::c_char,
        procs: *mut pmix_proc_t,
        nprocs: usize,
    ) -> pmix_status_t,
    pub PMIx_Put: unsafe extern "C" fn(
        scope: pmix_scope_t,
        key: *const ::std::os::raw::c_char,
        val: *mut pmix_value_t,
    ) -> pmix_status_t,
    pub PMIx_Commit: unsafe extern "C" fn() -> pmix_status_t,
    pub PMIx_Fence: unsafe extern "C" fn(
        procs: *const pmix_proc_t,
        nprocs: usize,
        info: *const pmix_info_t,
        ninfo: usize,
    ) -> pmix_status_t,
    pub PMIx_Get: unsafe extern "C" fn(
        proc_: *const pmix_proc_t,
        key: *const ::std::os::raw::c_char,
        info: *const pmix_info_t,
        ninfo: usize,
        val: *mut *mut pmix_value_t,
    ) -> pmix_status_t,
    pub PMIx_Publish: unsafe extern "C" fn(info: *const pmix_info_t, ninfo: usize) -> pmix_status_t,
    pub PMIx_Lookup: unsafe extern "C" fn(
        data: *mut pmix_pdata_t,
        ndata: usize,
        info: *const pmix_info_t,
        ninfo: usize,
    ) -> pmix_status_t,
    pub PMIx_Unpublish: unsafe extern "C" fn(
        keys: *mut *mut ::std::os::raw::c_char,
        info: *const pmix_info_t,
        ninfo: usize,
    ) -> pmix_status_t,
    pub PMIx_Spawn: unsafe extern "C" fn(
        job_info: *const pmix_info_t,
        ninfo: usize,
        apps: *const pmix_app_t,
        napps: usize,
        nspace: *mut ::std::os::raw::c_char,
    ) -> pmix_status_t,
    pub PMIx_Error_string: unsafe extern "C" fn(status: pmix_status_t) -> *const ::std::os::raw::c_char,
}
impl Library {
    pub unsafe fn new<P>(path: P) -> Result<Self, ::libloading::Error>
    where
        P: AsRef<::std::ffi::OsStr>,
    {
        let library = ::libloading::Library::new(path)?;
        Self::from_library(library)
    }
    pub unsafe fn from_library<L>(library: L) -> Result<Self, ::libloading::Error>
    where
        L: Into<::libloading::Library>,
    {
        let __library = library.into();
        let PMIx_Init = __library.get(b"PMIx_Init\0").map(|sym| *sym)?;
        let PMIx_Finalize = __library.get(b"PMIx_Finalize\0").map(|sym| *sym)?;
        let PMIx_Abort = __library.get(b"PMIx_Abort\0").map(|sym| *sym)?;
        let PMIx_Put = __library.get(b"PMIx_Put\0").map(|sym| *sym)?;
        let PMIx_Commit = __library.get(b"PMIx_Commit\0").map(|sym| *sym)?;
        let PMIx_Fence = __library.get(b"PMIx_Fence\0").map(|sym| *sym)?;
        let PMIx_Get = __library.get(b"PMIx_Get\0").map(|sym| *sym)?;
        let PMIx_Publish = __library.get(b"PMIx_Publish\0").map(|sym| *sym)?;
        let PMIx_Lookup = __library.get(b"PMIx_Lookup\0").map(|sym| *sym)?;
        let PMIx_Unpublish = __library.get(b"PMIx_Unpublish\0").map(|sym| *sym)?;
        let PMIx_Spawn = __library.get(b"PMIx_Spawn\0").map(|sym| *sym)?;
        let PMIx_Error_string = __library.get(b"PMIx_Error_string\0").map(|sym| *sym)?;
        Ok(Library {
            __library,
            PMIx_Init,
            PMIx_Finalize,
            PMIx_Abort,
            PMIx_Put,
            PMIx_Commit,
            PMIx_Fence,
            PMIx_Get,
            PMIx_Publish,
            PMIx_Lookup,
            PMIx_Unpublish,
            PMIx_Spawn,
            PMIx_Error_string,
        })
    }
    pub unsafe fn PMIx_Init(&self, proc_: *mut pmix_proc_t, info: *mut pmix_info_t, ninfo: usize) -> pmix_status_t {
        (self.PMIx_Init)(proc_, info, ninfo)
    }
    pub unsafe fn PMIx_Finalize(&self, info: *const pmix_info_t, ninfo: usize) -> pmix_status_t {
        (self.PMIx_Finalize)(info, ninfo)
    }
    pub unsafe fn PMIx_Abort(
        &self,
        status: ::std::os::raw::c_int,
        msg: *const ::std::os::raw::c_char,
        procs: *mut pmix_proc_t,
        nprocs: usize,
    ) -> pmix_status_t {
        (self.PMIx_Abort)(status, msg, procs, nprocs)
    }
    pub unsafe fn PMIx_Put(
        &self,
        scope: pmix_scope_t,
        key: *const ::std::os::raw::c_char,
        val: *mut pmix_value_t,
    ) -> pmix_status_t {
        (self.PMIx_Put)(scope, key, val)
    }
    pub unsafe fn PMIx_Commit(&self) -> pmix_status_t {
        (self.PMIx_Commit)()
    }
    pub unsafe fn PMIx_Fence(
        &self,
        procs: *const pmix_proc_t,
        nprocs: usize,
        info: *const pmix_info_t,
        ninfo: usize,
    ) -> pmix_status_t {
        (self.PMIx_Fence)(procs, nprocs, info, ninfo)
    }
    pub unsafe fn PMIx_Get(
        &self,
        proc_: *const pmix_proc_t,
        key: *const ::std::os::raw::c_char,
        info: *const pmix_info_t,
        ninfo: usize,
        val: *mut *mut pmix_value_t,
    ) -> pmix_status_t {
        (self.PMIx_Get)(proc_, key, info, ninfo, val)
    }
    pub unsafe fn PMIx_Publish(&self, info: *const pmix_info_t, ninfo: usize) -> pmix_status_t {
        (self.PMIx_Publish)(info, ninfo)
    }
    pub unsafe fn PMIx_Lookup(
        &self,
        data: *mut pmix_pdata_t,
        ndata: usize,
        info: *const pmix_info_t,
        ninfo: usize,
    ) -> pmix_status_t {
        (self.PMIx_Lookup)(data, ndata, info, ninfo)
    }
    pub unsafe fn PMIx_Unpublish(
        &self,
        keys: *mut *mut ::std::os::raw::c_char,
        info: *const pmix_info_t,
        ninfo: usize,
    ) -> pmix_status_t {
        (self.PMIx_Unpublish)(keys, info, ninfo)
    }
    pub unsafe fn PMIx_Spawn(
        &self,
        job_info: *const pmix_info_t,
        ninfo: usize,
        apps: *const pmix_app_t,
        napps: usize,
        nspace: *mut ::std::os::raw::c_char,
    ) -> pmix_status_t {
        (self.PMIx_Spawn)(job_info, ninfo, apps, napps, nspace)
    }
    pub unsafe fn PMIx_Error_string(&self, status: pmix_status_t) -> *const ::std::os::raw::c_char {
        (self.PMIx_Error_string)(status)
    }
}
