"""Ops that divide by a norm. They stay whole so that the integer lowering can keep the norm in 32 bits."""

DEFINITIONS = {
    # x / max(sqrt(weight * sum(x * x) + epsilon), floor), over the last axis.
    "Normalize": """<weight, epsilon, floor> (x) => (y) {
        last = Constant <value_ints = [-1]> ()
        weight = Constant <value_float: float = @weight> ()
        epsilon = Constant <value_float: float = @epsilon> ()
        floor = Constant <value_float: float = @floor> ()
        single = Cast <to = 1> (x)
        squares = ReduceSumSquare (single, last)
        weighted = Mul (squares, weight)
        padded = Add (weighted, epsilon)
        root = Sqrt (padded)
        norm = Max (root, floor)
        quotient = Div (single, norm)
        y = CastLike (quotient, x)
    }""",
    # CosineSimilarity of two tensors of one shape, over the last axis, which it keeps.
    "Cosine": """<floor> (a, b) => (y) {
        last = Constant <value_ints = [-1]> ()
        floor = Constant <value_float: float = @floor> ()
        single_a = Cast <to = 1> (a)
        single_b = Cast <to = 1> (b)
        length_a = ReduceL2 (single_a, last)
        length_b = ReduceL2 (single_b, last)
        norm_a = Max (length_a, floor)
        norm_b = Max (length_b, floor)
        unit_a = Div (single_a, norm_a)
        unit_b = Div (single_b, norm_b)
        products = Mul (unit_a, unit_b)
        total = ReduceSum (products, last)
        y = CastLike (total, a)
    }""",
    # As PyTorch's: the inputs are broadcast first, and epsilon bounds each norm from below.
    "CosineSimilarity": """<axes, epsilon> (a, b) => (y) {
        axes = Constant <value_ints: ints = @axes> ()
        epsilon = Constant <value_float: float = @epsilon> ()
        floor = CastLike (epsilon, a)
        always = Constant <value = bool {1}> ()
        all_a = Where (always, a, b)
        all_b = Where (always, b, a)
        length_a = ReduceL2 (all_a, axes)
        length_b = ReduceL2 (all_b, axes)
        norm_a = Max (length_a, floor)
        norm_b = Max (length_b, floor)
        unit_a = Div (all_a, norm_a)
        unit_b = Div (all_b, norm_b)
        products = Mul (unit_a, unit_b)
        y = ReduceSum <keepdims = 0> (products, axes)
    }""",
}
