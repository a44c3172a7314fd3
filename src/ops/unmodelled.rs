//! Operators that have no record yet. Calls to them are carried along as written, and their type is unknown.

pub const UNMODELLED: &str = "\
    arange argmax argmin argsort broadcast_to bucketize call_builtin_with_ctx call_inplace_packed call_py_func \
    call_tir_inplace call_tir_with_grad clip collapse_sum_like collapse_sum_to cumprod cumsum dequantize \
    dynamic_strided_slice einsum ewise_fma expand_dims eye eye_like flatten flip full full_like gather_elements \
    gather_nd hamming_window hint_on_device index_put index_tensor layout_transform linear log_add_exp max mean \
    median meshgrid min multinomial_from_uniform nonzero null_value one_hot ones ones_like outer prod quantize \
    reverse_sequence scatter_elements scatter_nd shape_of shape_to_tensor size slice_scatter sort squeeze stack \
    std stop_lift_params strided_slice sum tensor_to_shape tile to_vdevice topk tril triu unique variance where \
    wrap_param zeros zeros_like memory.alloc_storage memory.alloc_tensor memory.ensure_zero_offset \
    memory.kill_storage memory.kill_tensor memory.view vm.alloc_storage vm.alloc_tensor vm.call_tir_dyn \
    vm.kill_object builtin.alloc_tensor builtin.stop_lift_params ccl.allgather ccl.allreduce \
    ccl.broadcast_from_worker0 ccl.scatter_from_worker0 image.affine_grid image.grid_sample image.resize2d \
    image.resize3d vision.all_class_non_max_suppression vision.get_valid_counts vision.multibox_transform_loc \
    vision.non_max_suppression vision.roi_align vision.roi_pool grad.avg_pool2d_backward grad.end_checkpoint \
    grad.max_pool2d_backward grad.nll_loss_backward grad.no_grad grad.start_checkpoint grad.take_backward \
    nn.adaptive_avg_pool1d nn.adaptive_avg_pool2d nn.adaptive_avg_pool3d nn.attention nn.attention_bias \
    nn.attention_var_len nn.avg_pool1d nn.avg_pool2d nn.avg_pool3d nn.batch_flatten nn.batch_norm nn.conv1d \
    nn.conv1d_transpose nn.conv2d nn.conv2d_transpose nn.conv3d nn.conv3d_transpose nn.cross_entropy_with_logits \
    nn.dropout nn.gelu_tanh nn.group_norm nn.instance_norm nn.layer_norm nn.leakyrelu nn.log_softmax nn.max_pool1d \
    nn.max_pool2d nn.max_pool3d nn.nll_loss nn.pad nn.pixel_shuffle nn.prelu nn.relu6 nn.selu nn.softplus";
