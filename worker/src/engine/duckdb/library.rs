//! DuckDB's prebuilt library, loaded when a database is first opened. Loading it at the start would cost
//! every command time and memory, also on other engines.
//!
//! The `duckdb` crate can only be linked. So each function that it calls is defined here, as a jump to the
//! library's own, and the linker finds no need for the library. One that is not listed still works: the
//! library is then loaded at the start, which a test notices.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicPtr, Ordering};

use libloading::Library;
use mesh_proto::Failure;

macro_rules! forward {
    ($($name:ident)*) => {
        $(mod $name {
            pub static TARGET: super::AtomicPtr<()> = super::AtomicPtr::new(std::ptr::null_mut());

            // A jump leaves the arguments as they are, so it needs no signature.
            #[unsafe(naked)]
            #[unsafe(no_mangle)]
            unsafe extern "C" fn $name() {
                std::arch::naked_asm!("mov r11, [rip + {}@GOTPCREL]", "jmp [r11]", sym TARGET)
            }
        })*

        static FUNCTIONS: &[(&str, &AtomicPtr<()>)] = &[$((stringify!($name), &$name::TARGET)),*];
    };
}

/// Must succeed before any call into the `duckdb` crate.
pub(super) fn load() -> Result<(), Failure> {
    static LIBRARY: LazyLock<Result<Library, libloading::Error>> = LazyLock::new(|| {
        // SAFETY: it is the file that the loader would have found by the binary's run path, and stays loaded.
        unsafe {
            let library = Library::new("libduckdb.so")?;
            for (name, target) in FUNCTIONS {
                target.store(*library.get(*name)?, Ordering::Release);
            }
            Ok(library)
        }
    });
    LIBRARY.as_ref().map(drop).map_err(|error| {
        let cause = std::error::Error::source(error).unwrap_or(error);
        let hint = "keep the libduckdb.so of mesh's package beside the binary";
        Failure::permanent(format!("DuckDB's library cannot be loaded: {cause}\n  hint: {hint}"))
    })
}

forward! {
    duckdb_append_data_chunk duckdb_appender_add_column duckdb_appender_create_ext duckdb_appender_destroy
    duckdb_appender_error duckdb_appender_flush duckdb_array_type_child_type duckdb_array_vector_get_child
    duckdb_bind_blob duckdb_bind_boolean duckdb_bind_date duckdb_bind_decimal duckdb_bind_double
    duckdb_bind_float duckdb_bind_hugeint duckdb_bind_int16 duckdb_bind_int32 duckdb_bind_int64
    duckdb_bind_int8 duckdb_bind_interval duckdb_bind_null duckdb_bind_time duckdb_bind_timestamp
    duckdb_bind_uhugeint duckdb_bind_uint16 duckdb_bind_uint32 duckdb_bind_uint64 duckdb_bind_uint8
    duckdb_bind_value duckdb_bind_varchar_length duckdb_clear_bindings duckdb_close duckdb_column_count
    duckdb_column_logical_type duckdb_column_name duckdb_connect duckdb_create_array_type
    duckdb_create_array_value duckdb_create_blob duckdb_create_bool duckdb_create_config
    duckdb_create_data_chunk duckdb_create_date duckdb_create_decimal duckdb_create_decimal_type
    duckdb_create_double duckdb_create_float duckdb_create_hugeint duckdb_create_int16 duckdb_create_int32
    duckdb_create_int64 duckdb_create_int8 duckdb_create_interval duckdb_create_list_type
    duckdb_create_list_value duckdb_create_logical_type duckdb_create_map_type duckdb_create_map_value
    duckdb_create_null_value duckdb_create_struct_type duckdb_create_struct_value duckdb_create_time
    duckdb_create_timestamp duckdb_create_uhugeint duckdb_create_uint16 duckdb_create_uint32
    duckdb_create_uint64 duckdb_create_uint8 duckdb_create_varchar_length duckdb_data_chunk_get_column_count
    duckdb_data_chunk_get_size duckdb_data_chunk_get_vector duckdb_data_chunk_set_size
    duckdb_data_chunk_to_arrow duckdb_destroy_arrow_options duckdb_destroy_config duckdb_destroy_data_chunk
    duckdb_destroy_error_data duckdb_destroy_extracted duckdb_destroy_logical_type duckdb_destroy_prepare
    duckdb_destroy_result duckdb_destroy_value duckdb_disconnect duckdb_error_data_error_type
    duckdb_error_data_has_error duckdb_error_data_message duckdb_execute_prepared
    duckdb_execute_prepared_streaming duckdb_extract_statements duckdb_extract_statements_error
    duckdb_fetch_chunk duckdb_free duckdb_get_type_id duckdb_interrupt duckdb_list_type_child_type
    duckdb_list_vector_get_child duckdb_list_vector_reserve duckdb_list_vector_set_size
    duckdb_map_type_key_type duckdb_map_type_value_type duckdb_nparams duckdb_open_ext duckdb_prepare_error
    duckdb_prepare_extracted_statement duckdb_prepared_statement_column_count
    duckdb_prepared_statement_column_logical_type duckdb_prepared_statement_type duckdb_query
    duckdb_result_error duckdb_result_get_arrow_options duckdb_rows_changed duckdb_set_config
    duckdb_struct_type_child_count duckdb_struct_type_child_type duckdb_struct_vector_get_child
    duckdb_to_arrow_schema duckdb_union_type_member_count duckdb_union_type_member_type
    duckdb_validity_set_row_invalid duckdb_vector_assign_string_element_len
    duckdb_vector_ensure_validity_writable duckdb_vector_get_column_type duckdb_vector_get_data
    duckdb_vector_get_validity duckdb_vector_size
}
