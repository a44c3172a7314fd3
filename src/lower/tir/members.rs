//! The names under `T`, of every TVM version, beyond those that have a builtin or an intrinsic.

/// Members whose calls are carried along by name.
pub const OTHERS: &str = "\
    Assert Bind BitwiseAnd BitwiseNot BitwiseOr BitwiseXor Break BufferLoad Call CallEffectKind CommReducer \
    ComposeLayout Continue DtypeConstructor Else ExecScope FloatImm If IntImm Iter IterVar LShift Layout Let \
    LetAnnotation LetStmt LocalVectorAnnotation Optional ProducerLoad Ptr R RShift Range Reduce Return S SMEMPool \
    ScopeIdDef Shuffle SizeVar StringImm TMEMPool TVMBackendAllocWorkspace TVMBackendFreeWorkspace TensorMap Then \
    TileLayout Tuple Var While add_to_parent alloc_cast_frag alloc_scalar alloc_tcgen05_ldst_frag allocate \
    allocate_const anylist_getitem anylist_resetitem anylist_setitem_call_cpacked anylist_setitem_call_packed arg \
    assume bind block_name_suffix_context break_loop buffer buffer_decl buffer_store buffer_var builder \
    call_cpacked call_cpacked_lowered call_ffi_kernel call_kernel call_packed_lowered cluster cluster_id clz \
    constexpr continue_loop cooperative_tensor_fill cooperative_tensor_load \
    cooperative_tensor_multiply_accumulate cooperative_tensor_store create_barriers cta cta_id cta_id_in_cluster \
    cta_id_in_pair cuda decl_scalar device_entry dp4a end_profile_intrinsic filter func_name func_ret \
    get_active_lane_mask handle_add_byte_offset hint ignore_loop_partition infinity inline isfinite \
    isinf isnullptr iter_var jit lane_id ldexp llvm_lookup_intrinsic_id local_scalar lookup_param macro \
    make_filled_simdgroup_matrix masked_load masked_store meta_class metal mma_fill mma_store nextafter nki \
    nvshmem parser prefetch preflattened_buffer print_buffer ptr ptr_byte_offset ptx ptx_legacy realize \
    register_script_namespace ret s_tir scalar_wrapper scope_id selector shared_scalar simdgroup_load \
    simdgroup_multiply_accumulate simdgroup_store smem start_profile_intrinsic static_assert store target \
    tensormap_encode_tiled thread thread_id thread_id_in_wg thread_return tile tmem tvm_bmma_sync tvm_call_cpacked \
    tvm_call_cpacked_lowered tvm_call_packed tvm_call_packed_lowered tvm_check_return tvm_fill_fragment \
    tvm_global_barrier_kinit tvm_kernel_replace_point tvm_load_matrix_sync tvm_mma_sync tvm_stack_alloca \
    tvm_stack_make_array tvm_stack_make_shape tvm_storage_sync tvm_store_matrix_sync tvm_struct_get tvm_struct_set \
    tvm_thread_allreduce tvm_thread_invariant tvm_throw_last_error tvm_tuple tvm_warp_activemask tvm_warp_shuffle \
    tvm_warp_shuffle_down tvm_warp_shuffle_up tvm_warp_shuffle_xor undef vectorcombine vectorhigh vectorlow warp \
    warp_id warp_id_in_wg warpgroup warpgroup_id webgpu wg wg_reg_tile";

/// Each scalar constructor with its dtype. Vector constructors are named by their dtype.
pub const DTYPES: &[(&str, &str)] = &[
    ("bfloat16", "bfloat16"),
    ("float16", "float16"),
    ("float32", "float32"),
    ("float4_e2m1fn", "float4_e2m1fn"),
    ("float64", "float64"),
    ("float6_e2m3fn", "float6_e2m3fn"),
    ("float6_e3m2fn", "float6_e3m2fn"),
    ("float8_e3m4", "float8_e3m4"),
    ("float8_e4m3", "float8_e4m3"),
    ("float8_e4m3b11fnuz", "float8_e4m3b11fnuz"),
    ("float8_e4m3fn", "float8_e4m3fn"),
    ("float8_e4m3fnuz", "float8_e4m3fnuz"),
    ("float8_e5m2", "float8_e5m2"),
    ("float8_e5m2fnuz", "float8_e5m2fnuz"),
    ("float8_e8m0fnu", "float8_e8m0fnu"),
    ("int16", "int16"),
    ("int32", "int32"),
    ("int64", "int64"),
    ("int8", "int8"),
    ("uint16", "uint16"),
    ("uint32", "uint32"),
    ("uint64", "uint64"),
    ("uint8", "uint8"),
    ("e4m3_float8", "e4m3_float8"),
    ("e5m2_float8", "e5m2_float8"),
    ("float8", "float8"),
    ("bool", "bool"),
    ("boolean", "bool"),
    ("void", "void"),
    ("bf16", "bfloat16"),
    ("f16", "float16"),
    ("f32", "float32"),
    ("f64", "float64"),
    ("i8", "int8"),
    ("i16", "int16"),
    ("i32", "int32"),
    ("i64", "int64"),
    ("u8", "uint8"),
    ("u16", "uint16"),
    ("u32", "uint32"),
    ("u64", "uint64"),
];
