"""Layers whose layout ONNX cannot express."""

# The layout names are for readers and for the passes; the permutations say the same to a runtime.
_WINDOW = "data_layout, to_channels_first, from_channels_first, strides, pads, dilations"
_WINDOW_ARGUMENTS = "strides: ints = @strides, pads: ints = @pads, dilations: ints = @dilations"

DEFINITIONS = {
    "Linear": """(x, weight, bias) => (y) {
        columns = Transpose <perm = [1, 0]> (weight)
        product = MatMul (x, columns)
        y = Add (product, bias)
    }""",
    "Conv": f"""<{_WINDOW}, kernel_layout, to_onnx_kernel, group> (x, weight, bias) => (y) {{
        first = Transpose <perm: ints = @to_channels_first> (x)
        kernel = Transpose <perm: ints = @to_onnx_kernel> (weight)
        result = Conv <{_WINDOW_ARGUMENTS}, group: int = @group> (first, kernel, bias)
        y = Transpose <perm: ints = @from_channels_first> (result)
    }}""",
    "ConvTranspose": f"""<{_WINDOW}, kernel_layout, to_onnx_kernel, group, output_padding>
    (x, weight, bias) => (y) {{
        first = Transpose <perm: ints = @to_channels_first> (x)
        kernel = Transpose <perm: ints = @to_onnx_kernel> (weight)
        result = ConvTranspose <
            {_WINDOW_ARGUMENTS}, group: int = @group, output_padding: ints = @output_padding
        > (first, kernel, bias)
        y = Transpose <perm: ints = @from_channels_first> (result)
    }}""",
    "MaxPool": f"""<{_WINDOW}, kernel_shape> (x) => (y) {{
        first = Transpose <perm: ints = @to_channels_first> (x)
        result = MaxPool <{_WINDOW_ARGUMENTS}, kernel_shape: ints = @kernel_shape> (first)
        y = Transpose <perm: ints = @from_channels_first> (result)
    }}""",
    "AveragePool": f"""<{_WINDOW}, kernel_shape> (x) => (y) {{
        first = Transpose <perm: ints = @to_channels_first> (x)
        result = AveragePool <{_WINDOW_ARGUMENTS}, kernel_shape: ints = @kernel_shape> (first)
        y = Transpose <perm: ints = @from_channels_first> (result)
    }}""",
}
