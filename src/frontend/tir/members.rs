//! The names under `T`, of every TVM version, beyond those that have a builtin or an intrinsic.

/// Members whose calls are carried along by name.
pub const OTHERS: &str = "\
    BitwiseAnd BitwiseNot BitwiseOr BitwiseXor Call CallEffectKind CommReducer DtypeConstructor ExecScope IterVar \
    LShift Layout LetAnnotation LetStmt LocalVectorAnnotation ProducerLoad R RShift Reduce S ScopeIdDef SizeVar \
    StringImm Tuple While allocate allocate_const arg block_name_suffix_context builder call_ffi_kernel call_kernel \
    cluster constexpr cooperative_tensor_load cooperative_tensor_multiply_accumulate cooperative_tensor_store \
    create_barriers cta cuda func_name func_ret inline macro make_filled_simdgroup_matrix metal mma_fill mma_store \
    nki nvshmem parser prefetch preflattened_buffer print_buffer ptx ptx_legacy realize register_script_namespace \
    ret s_tir scalar_wrapper scope_id simdgroup_load simdgroup_multiply_accumulate simdgroup_store store \
    tensormap_encode_tiled thread tile tmem tvm_call_cpacked tvm_call_cpacked_lowered tvm_call_packed \
    tvm_call_packed_lowered tvm_check_return warp warpgroup webgpu wg";

/// Members that hold operators of their own. Backends add to them, so any name under them is taken to exist.
pub const OPEN_GROUPS: [&str; 14] = [
    "cluster",
    "cta",
    "cuda",
    "metal",
    "nki",
    "nvshmem",
    "ptx",
    "ptx_legacy",
    "s_tir",
    "thread",
    "tile",
    "warp",
    "webgpu",
    "wg",
];

/// The attributes of buffers and of expressions, in any version. Only a near miss of one is reported.
pub const ATTRIBUTES: &str = "\
    a access_ptr allocated_addr args asobject astype attrs axis_separators b base body buffer buffer_type byte_offset \
    byte_offset_of chunk condition data data_alignment dtype elem_offset elem_offset_of equal expr_ty false_value \
    get_flattened_buffer handle id_ indices is_ is_scalar lanes layout local name name_hint offset_factor offset_of op \
    permute predicate ptr_to rearrange region same_as scope script shape show source span storage stride strides sub \
    tile true_value ty ty_args type_annotation value var vectors view vload vstore with_allocated_addr with_dtype";

/// The methods that a buffer has and a scalar does not.
pub const BUFFER_METHODS: [&str; 6] = ["access_ptr", "local", "ptr_to", "view", "vload", "vstore"];

/// The members of the groups that backends no longer add to.
pub const SETTLED_GROUPS: [(&str, &str); 2] = [
    ("ptx_legacy", "ldmatrix mma"),
    (
        "metal",
        "make_filled_simdgroup_matrix simd_shuffle simd_shuffle_down simd_shuffle_up simdgroup_load \
         simdgroup_multiply_accumulate simdgroup_store",
    ),
];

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
