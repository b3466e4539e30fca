//! The checked-in bindings against the installed headers.

use std::fmt::Write;
use std::process::Command;

macro_rules! bindings {
    ($name:ident, $path:literal) => {
        #[rustfmt::skip]
        #[path = $path]
        #[allow(warnings, unreachable_pub, unsafe_op_in_unsafe_fn, clippy::all, clippy::undocumented_unsafe_blocks)]
        mod $name;
    };
}
bindings!(ucx, "../../../../plugins/ucx/src/sys/bindings.rs");
bindings!(ofi, "../../../../plugins/ofi/src/sys/bindings.rs");

// What the UCX bindings take from their parent.
use libc::{FILE, sockaddr};
#[allow(non_camel_case_types)]
type ucs_log_func_t = unsafe extern "C" fn();

/// C assertions that each field lies where Rust has it, and that no struct has shrunk.
macro_rules! assertions {
    ($module:ident, $prefix:literal, $($name:ident { $($field:ident)* })*) => {{
        let mut c = String::new();
        $(
            let name = concat!($prefix, stringify!($name));
            writeln!(c, "_Static_assert(sizeof({name}) >= {}, \"{name}\");", size_of::<$module::$name>()).unwrap();
            $(
                let (field, offset) = (stringify!($field).trim_end_matches('_'), std::mem::offset_of!($module::$name, $field));
                writeln!(c, "_Static_assert(offsetof({name}, {field}) == {offset}, \"{name}.{field}\");").unwrap();
            )*
        )*
        c
    }};
}

macro_rules! constants {
    ($module:ident, $($name:ident)*) => {
        [$(format!("_Static_assert({0} == {1}, \"{0}\");\n", stringify!($name), $module::$name)),*].concat()
    };
}

fn compile(headers: &[&str], assertions: &str) {
    let Some(cc) = mca_testkit::program("cc") else {
        return;
    };
    let folder = tempfile::tempdir().unwrap();
    let check = |body: &str| {
        let includes: String = headers
            .iter()
            .map(|header| format!("#include <{header}>\n"))
            .collect();
        let file = folder.path().join("layout.c");
        std::fs::write(&file, format!("#include <stddef.h>\n{includes}{body}")).unwrap();
        Command::new(&cc)
            .arg("-fsyntax-only")
            .arg(file)
            .output()
            .unwrap()
    };
    if !check("").status.success() {
        return mca_testkit::missing(headers[0]);
    }
    let output = check(assertions);
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
}

#[test]
fn ucx_bindings_match_the_headers() {
    let fields = assertions!(ucx, "",
        ucp_params_t { field_mask features estimated_num_eps }
        ucp_worker_params_t { field_mask thread_mode }
        ucp_ep_params_t { field_mask address err_mode err_handler }
        ucp_err_handler_t { cb arg }
        ucp_mem_map_params_t { field_mask address length prot memory_type }
        ucp_request_param_t { op_attr_mask flags memory_type memh }
        ucp_am_handler_param_t { field_mask id flags cb arg }
        ucp_am_recv_param_t { recv_attr }
    );
    let values = constants!(ucx, UCP_FEATURE_AM UCP_FEATURE_WAKEUP UCP_OP_ATTR_FLAG_FORCE_IMM_CMPL
        UCP_AM_RECV_ATTR_FLAG_RNDV UCP_MEM_MAP_PROT_REMOTE_WRITE
        UCS_ERR_LAST UCS_LOG_LEVEL_ERROR UCM_EVENT_VM_UNMAPPED);
    compile(&["ucp/api/ucp.h", "ucm/api/ucm.h"], &(fields + &values));
}

#[test]
fn libfabric_bindings_match_the_headers() {
    let fields = assertions!(ofi, "struct ",
        fi_info { next caps mode addr_format src_addrlen src_addr tx_attr rx_attr ep_attr domain_attr fabric_attr nic }
        fi_tx_attr { msg_order inject_size }
        fi_rx_attr { msg_order size }
        fi_ep_attr { type_ max_msg_size }
        fi_domain_attr { name threading data_progress resource_mgmt av_type mr_mode mr_key_size }
        fi_fabric_attr { prov_name }
        fid_nic { device_attr bus_attr }
        fi_bus_attr { bus_type attr }
        fi_pci_attr { domain_id bus_id device_id function_id }
        fid { ops }
        fid_fabric { ops }
        fid_domain { ops mr }
        fid_ep { ops cm msg rma tagged }
        fid_mr { mem_desc key }
        fi_ops { close bind control }
        fi_ops_fabric { domain eq_open trywait }
        fi_ops_domain { av_open cq_open endpoint }
        fi_ops_av { insert }
        fi_ops_mr { reg }
        fi_ops_cq { read readerr }
        fi_ops_ep { getopt setopt }
        fi_ops_cm { getname }
        fi_ops_msg { recv send sendmsg inject }
        fi_ops_eq { readerr }
        fi_eq_err_entry { err err_data_size }
        fi_ops_rma { read writemsg }
        fi_cq_attr { size format wait_obj }
        fi_cq_msg_entry { op_context len }
        fi_cq_err_entry { op_context err err_data_size }
        fi_msg { msg_iov desc iov_count addr context }
        fi_msg_rma { rma_iov rma_iov_count context }
        fi_rma_iov { addr len key }
        fi_context2 {}
    );
    let values = constants!(ofi, FI_CONTEXT FI_CONTEXT2 FI_DELIVERY_COMPLETE FI_MR_ENDPOINT FI_EAVAIL
        FI_GETWAIT FI_ENABLE FI_WAIT_FD FI_THREAD_DOMAIN FI_EP_RDM FI_SOCKADDR_IN6);
    let headers = [
        "rdma/fabric.h",
        "rdma/fi_cm.h",
        "rdma/fi_errno.h",
        "rdma/fi_rma.h",
        "rdma/fi_tagged.h",
    ];
    compile(&headers, &(fields + &values));
}
