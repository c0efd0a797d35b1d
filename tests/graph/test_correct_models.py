"""Correct models of many kinds, in the manual's spelling, meet no warning and learn.

Nearly every axis is 4 long, so that each check of equal lengths has something to find.
"""

import numpy as np
import pytest

import axgraph as ng
from axgraph import nn
from axgraph.optimizers import Adam
from axgraph.transformers import allocate_transformer

pytestmark = pytest.mark.filterwarnings("error")

LENGTH = 4
MODELS = []


def model(build):
    """`build` gives a cost. Its float placeholders are fed fractions, and its integers indices."""
    MODELS.append(build)
    return build


def axes(names, length=LENGTH):
    return [ng.make_axis(length, name) for name in names.split()]


def fed_axes(names):
    return axes(names, None)


def data(*on):
    return ng.placeholder(on)


def indices(*on):
    return ng.placeholder(on, np.int32)


def weight(*on):
    return ng.variable(on, initial_value=nn.GaussianInit(std=0.5))


def classification(logits, classes):
    labels = indices(*(logits.axes - classes))
    return ng.cross_entropy_multi(ng.softmax(logits, over=classes), ng.one_hot(labels, classes))


def regression(prediction):
    return ng.mean_squared_error(prediction, data(*prediction.axes))


def attend(queries, keys, values, source, bias=0):
    scores = ng.dot(queries, keys, over="k") / 2 + bias
    return ng.dot(ng.softmax(scores, over=source), values, over=source)


@model
def perceptron_by_hand():
    N, feature, hidden, label = axes("N feature hidden label")
    h = ng.relu(ng.dot(data(N, feature), weight(feature, hidden)) + weight(hidden))
    return classification(ng.dot(h, weight(hidden, label)) + weight(label), label)


@model
def perceptron_of_layers():
    N, feature, label = axes("N feature label")
    layers = [
        nn.Affine(nout=LENGTH, activation=ng.relu, batch_norm=True),
        nn.Dropout(rate=0.1),
        nn.Affine(nout=LENGTH, activation=ng.gelu),
        nn.Affine(axes=label, activation=ng.softmax),
    ]
    probability = nn.Sequential(layers)(data(N, feature))
    return ng.cross_entropy_multi(probability, ng.one_hot(indices(N), label))


@model
def causal_self_attention_by_hand():
    (N, REC, S), (d, head, k) = fed_axes("N REC S"), axes("d head k")
    x = data(N, REC, d)
    source = ng.rename(x, {REC: S})
    queries = ng.dot(x, weight(d, head, k))
    keys, values = (ng.dot(source, weight(d, head, k)) for _ in range(2))
    is_past = ng.arange(S) <= ng.arange(REC)
    mixed = attend(queries, keys, values, S, ng.where(is_past, 0, -np.inf))
    return regression(x + ng.dot(mixed, weight(head, k, d)))


@model
def cross_attention_with_padding():
    (N, target, source), (d, k) = fed_axes("N target source"), axes("d k")
    x, memory = data(N, target, d), data(N, source, d)
    keys, values = (ng.dot(memory, weight(d, k)) for _ in range(2))
    scores = ng.dot(ng.dot(x, weight(d, k)), keys, over=k)
    is_real = ng.arange(source) <= indices(N)
    attention = ng.softmax(ng.where(is_real, scores, -1e9), over=source)
    return regression(ng.dot(attention, values, over=source))


@model
def relative_positions():
    N, REC, head, k = axes("N REC head k")
    x, distance = data(N, REC, head, k), ng.make_axis(2 * LENGTH - 1, "distance")
    source = ng.rename(x, {REC: "S"})
    offset = ng.arange(REC) - ng.arange(source.axes[1])
    learnt = ng.take(weight(distance, head), offset + LENGTH - 1, distance)
    return regression(attend(x, source, source, "S", learnt - weight(head) * abs(offset)))


@model
def sinusoidal_and_rotary_positions():
    N, REC, pair, half = *axes("N REC pair"), ng.make_axis(2, "half")
    d = ng.make_axis(2 * LENGTH, "d")
    x = ng.split_axis(data(N, REC, d) * weight(d), d, [half, pair])
    angle = ng.arange(REC) * 100.0 ** (-ng.arange(pair) / LENGTH)
    a, b, cos, sin = x[{half: 0}], x[{half: 1}], ng.cos(angle), ng.sin(angle)
    return regression(ng.stack([a * cos - b * sin, a * sin + b * cos], half) + sin)


@model
def additive_attention():
    N, query, key, d, k = axes("N query key d k")
    memory = data(N, key, d)
    q, m = ng.outer(ng.dot(data(N, query, d), weight(d, k)), ng.dot(memory, weight(d, k)))
    attention = ng.softmax(ng.dot(ng.tanh(q + m), weight(k)), over=key)
    return regression(ng.dot(attention, memory, over=key))


@model
def transformer_language_model():
    (N, REC), (word, d) = axes("N REC"), axes("word d")
    tokens, embed = indices(N, REC), nn.LookupTable(LENGTH, d)
    x = embed(tokens) + weight(REC, d)
    x = nn.ResidualModule([nn.LayerNorm(), nn.Attention(2, causal=True)])(x, mask=tokens != 0)
    x = x + nn.Affine(axes=d)(nn.Affine(nout=LENGTH, activation=ng.gelu)(nn.LayerNorm()(x)))
    return classification(nn.Affine(axes=word)(x), word)


@model
def encoder_and_decoder_of_layers():
    (N, REC, S), (d,) = fed_axes("N REC S"), axes("d")
    memory = nn.Attention(2, axis=S)(data(N, S, d))
    return regression(nn.Attention(2)(data(N, REC, d), memory, source_axis=S))


@model
def vision_transformer():
    N, C, H, W, d, label = axes("N C H W d label")
    rows = ng.split_axis(data(N, C, H, W), H, {"row": 2, "dy": 2})
    patches = ng.flatten(ng.split_axis(rows, W, {"column": 2, "dx": 2}), ["row", "column"])
    patch = patches.axes[2]
    x = nn.Affine(axes=d, keep_axes=[N, patch])(patches) + weight(patch, d)
    x = x + nn.Attention(2, axis=patch)(nn.LayerNorm(axes=d)(x))
    return classification(nn.Affine(axes=label)(ng.mean(x, over=patch)), label)


@model
def triplets_from_pairwise_distances():
    (N,), (feature, d) = fed_axes("N"), axes("feature d")
    z, label = nn.Affine(axes=d)(data(N, feature)), indices(N)
    distance = ng.L2_norm(z - ng.rename(z, {N: "M"}), over=d)
    is_same = label == ng.rename(label, {N: "M"})
    farthest = ng.max(ng.where(is_same, distance, 0), over="M")
    return ng.relu(farthest - ng.min(ng.where(~is_same, distance, 9), over="M") + 1)


@model
def kernel_regression():
    train, test, feature = *fed_axes("train test"), *axes("feature")
    a, b = ng.outer(data(test, feature), data(train, feature))
    kernel = ng.exp(-ng.squared_L2((a - b) * weight(feature), over=feature))
    return regression(ng.dot(kernel, data(train)) / ng.sum(kernel, over=train))


@model
def k_means_with_expanded_distances():
    N, feature, cluster = axes("N feature cluster")
    x, centres = data(N, feature), weight(cluster, feature)
    norms = ng.squared_L2(x, over=feature) + ng.squared_L2(centres, over=feature)
    return ng.min(norms - 2 * ng.dot(x, centres), over=cluster)


@model
def contrastive_pairs():
    (N, M), (pixel, word, d) = fed_axes("N M"), axes("pixel word d")
    image, text = (nn.Linear(axes=d)(data(N, source)) for source in (pixel, word))
    image, text = image / ng.L2_norm(image, over=d), text / ng.L2_norm(text, over=d)
    logits = ng.dot(image, ng.rename(text, {N: M}), over=d) * ng.exp(weight())
    both = ng.log_softmax(logits, over=M) + ng.log_softmax(logits, over=N)
    return -ng.sum((ng.arange(N) == ng.arange(M)) * both, over=M)


@model
def decorrelated_features():
    N, feature, d = axes("N feature d")
    z = nn.Linear(axes=d)(data(N, feature))
    z = (z - ng.mean(z, over=N)) / ng.sqrt(ng.variance(z, over=N) + 1e-3)
    covariance = ng.dot(z, ng.rename(z, {d: "e"}), over=N) / ng.batch_size(z)
    return ng.squared_L2(covariance - (ng.arange(d) == ng.arange(covariance.axes[1])))


@model
def bilinear_layer():
    N, left, right, label = axes("N left right label")
    a, b = data(N, left), data(N, right)
    direct = ng.dot(ng.dot(a, weight(left, right, label)), b, over=right)
    wide_a, wide_b = ng.outer(a, b)
    return classification(direct + nn.Affine(axes=label)(wide_a * wide_b), label)


@model
def matrix_factorisation():
    user, item, rank = axes("user item rank")
    user_bias, item_bias = weight(user), weight(item)
    rating = ng.dot(weight(user, rank), weight(item, rank)) + user_bias + item_bias
    seen = data(user, item)
    return ng.sum(((seen > 0.1) & (seen != 1)) * ng.square(rating - seen))


@model
def rank_one_tensor():
    i, j, k = axes("i j k")
    return regression(ng.dot(ng.dot(weight(i), weight(j), over=()), weight(k), over=()))


@model
def convolutions_with_channel_gates():
    N, C, H, W, label = axes("N C H W label")
    convolution = nn.Convolution((3, 3, LENGTH), padding="same", batch_norm=True)
    x = nn.ResidualModule([convolution, ng.relu])(data(N, C, H, W))
    x = x * nn.Affine(axes=C, activation=ng.sigmoid)(ng.mean(x, over=[H, W]))
    return classification(nn.Affine(axes=label)(nn.Pooling((2, 2), strides=2)(x)), label)


@model
def convolutions_by_hand_with_conditioning():
    N, C, H, W, K, style = axes("N C H W K style")
    R, S = axes("R S", 3)
    x = ng.conv(data(N, C, H, W), weight(K, C, R, S), {H: R, W: S}, padding="same")
    x = x * ng.dot(data(N, style), weight(style, K)) + weight(H) + weight(W)
    return regression(ng.pool(ng.relu(x), {H: 2, W: 2}))


@model
def gaussian_blobs_on_a_grid():
    N, H, W, blob = axes("N H W blob")
    squares = ng.square(ng.arange(H) - weight(blob)) + ng.square(ng.arange(W) - weight(blob))
    return ng.mean_squared_error(ng.dot(ng.exp(-squares), weight(blob)), data(N, H, W))


@model
def recurrent_layers_with_pooling():
    (N, REC), (hidden, label) = fed_axes("N REC"), axes("hidden label")
    x = nn.LookupTable(LENGTH, LENGTH)(indices(N, REC))
    x = nn.LSTM(hidden)(nn.BiRNN(LENGTH, layer=nn.GRU, sum_out=True, reset_cells=True)(x))
    is_real = ng.arange(REC) <= indices(N)
    pooled = ng.sum(x * is_real, over=REC) / ng.sum(is_real, over=REC)
    return classification(nn.Affine(axes=label)(pooled), label)


@model
def flagged_batch_and_time():
    batch, time = ng.make_axis(None, "batch", batch=True), ng.make_axis(name="time", recurrent=True)
    sensor, label = axes("sensor label")
    causal = nn.Convolution((2, LENGTH), padding="causal")
    x = causal(data(batch, time, sensor), channel_axes=sensor, spatial_axes={"W": time})
    x = nn.Sequential([nn.LayerNorm(), nn.GRU(LENGTH), nn.Attention(2), nn.Affine(axes=label)])(x)
    return classification(x, label) * data(batch) * data(time)


@model
def pixel_shuffle_on_a_batch_named_batch():
    x = nn.Convolution((3, 3, 8), padding="same")(data(*axes("Batch C H W")))
    x = ng.reshape(x, {"Batch": LENGTH, "C": 2, "i": 2, "j": 2, "H": LENGTH, "W": LENGTH})
    x = ng.axes_with_order(x, ["Batch", "C", "H", "i", "W", "j"])
    return regression(ng.reshape(x, {"Batch": LENGTH, "C": 2, "H": 2 * LENGTH, "W": 2 * LENGTH}))


@model
def flagged_time_renamed_there_and_back():
    batch, time = ng.make_axis(None, "batch_size"), ng.make_axis(LENGTH, "time", recurrent=True)
    tile, k = axes("tile k")
    x = data(batch, time, k) * weight(k)
    asking = ng.rename(x, {"time": "query"})
    mixed = ng.rename(attend(asking, x, x, "time"), {"query": "time"}) + x
    pooling = ng.softmax(weight(time) * weight(tile), over=time)
    return regression(ng.dot(ng.dot(mixed, pooling, over=time), weight(tile)))


@model
def second_derivatives_by_columns_of_one_input():
    N, hidden = axes("N hidden")
    points = data(N, ng.make_axis(2, "coordinate"))
    x, t = points[:, 0], points[:, 1]
    u = ng.dot(ng.tanh(x * weight(hidden)), weight(hidden)) + t * weight()
    u_x, u_t = ng.deriv(ng.sum(u, over=N), [x, t])
    u_xx, u_xt = ng.deriv(ng.sum(u_x, over=N), [x, t])
    return ng.square(u_t - u_xx + u_xt)


@model
def time_as_a_feature():
    N, (sensor,) = ng.make_axis(LENGTH, "N"), axes("sensor")
    time = ng.make_axis(LENGTH, "time", recurrent=False)
    return regression(nn.Affine(axes=time)(nn.BatchNorm()(data(N, time, sensor))))


@model
def recurrence_by_hand():
    N, REC, feature, hidden, earlier = axes("N REC feature hidden earlier")
    into, across = weight(feature, hidden), weight(earlier, hidden)

    def step(h, x):
        h = ng.tanh(ng.dot(x, into) + ng.dot(ng.rename(h, {hidden: earlier}), across))
        return h, h

    return regression(ng.scan(step, ng.constant(0, [N, hidden]), data(N, REC, feature), REC)[1])


@model
def linear_attention_as_a_recurrence():
    N, REC, d, k, v = axes("N REC d k v")
    x = data(N, REC, d)

    def step(memory, inputs):
        query, key, value = inputs
        memory = 0.9 * memory + ng.dot(key, value, over=())
        return memory, ng.dot(query, memory, over=k)

    inputs = tuple(ng.dot(x, weight(d, axis)) for axis in (k, k, v))
    return regression(ng.scan(step, ng.constant(0, [N, k, v]), inputs, REC)[1])


@model
def state_space_model():
    N, REC, channel, state = axes("N REC channel state")
    decay, into, out = ng.sigmoid(weight(channel, state)), weight(state), weight(state)

    def step(h, x):
        x, gain = ng.outer(x, into)
        h = decay * h + gain * x
        return h, ng.dot(h, out)

    start = ng.constant(0, [N, channel, state])
    return regression(ng.scan(step, start, data(N, REC, channel), REC)[1])


@model
def conditional_random_field():
    (N, REC), (feature, tag, before) = fed_axes("N REC"), axes("feature tag before")
    emission, transition = ng.dot(data(N, REC, feature), weight(feature, tag)), weight(before, tag)

    def step(alpha, emitted):
        return ng.logsumexp(
            ng.rename(alpha, {tag: before}) + transition, over=before
        ) + emitted, None

    alpha, _ = ng.scan(step, emission[{REC: 0}], emission[{REC: slice(1, None)}], REC)
    tags = ng.one_hot(indices(N, REC), tag)
    earlier, later = tags[{REC: slice(None, -1)}], tags[{REC: slice(1, None)}]
    moves = ng.rename(earlier, {tag: before}) * later * transition
    gold = ng.sum(emission * tags, out_axes=N) + ng.sum(moves, out_axes=N)
    return ng.logsumexp(alpha, over=tag) - gold


@model
def hidden_markov_model():
    N, REC, state, following, symbol = axes("N REC state following symbol")
    transition = ng.softmax(weight(state, following), over=following)
    emitted = ng.take(ng.softmax(weight(state, symbol), over=symbol), indices(N, REC), symbol)

    def step(belief, likelihood):
        joint = belief * likelihood
        evidence = ng.sum(joint, over=state)
        return ng.rename(ng.dot(joint / evidence, transition), {following: state}), evidence

    start = ng.broadcast(ng.softmax(weight(state)), [N, state])
    return -ng.log(ng.scan(step, start, emitted, REC)[1])


@model
def speech_with_ctc():
    N, band, letter = axes("N band letter")
    REC, spelling = ng.make_axis(9, "REC"), ng.make_axis(2, "spelling")
    logits = nn.Affine(axes=letter)(nn.GRU(LENGTH)(data(N, REC, band)))
    letters = indices(N, spelling) % 3 + 1
    return ng.ctc_loss(logits, letters, 9 - indices(N), indices(N) % 3, time=REC, classes=letter)


@model
def graph_attention():
    node, feature, hidden, label = *fed_axes("node"), *axes("feature hidden label")
    h = ng.dot(data(node, feature), weight(feature, hidden))
    neighbours = ng.rename(h, {node: "neighbour"})
    scores = ng.dot(h, weight(hidden)) + ng.dot(neighbours, weight(hidden))
    is_edge = (data(*scores.axes) > 0.5) | (ng.arange(node) == ng.arange(scores.axes[1]))
    attention = ng.softmax(ng.where(is_edge, scores, -np.inf), over="neighbour")
    return classification(ng.dot(ng.dot(attention, neighbours), weight(hidden, label)), label)


@model
def messages_along_edges():
    node, edge, feature, hidden = axes("node edge feature hidden")
    x, senders, receivers = data(node, feature), indices(edge), indices(edge)
    difference = ng.take(x, senders, node) - ng.take(x, receivers, node)
    messages = ng.tanh(ng.dot(difference, weight(feature, hidden)))
    return regression(ng.dot(receivers == ng.arange(node), messages))


@model
def mixture_of_gaussians():
    (N,), (feature, component) = fed_axes("N"), axes("feature component")
    log_scale = weight(component, feature)
    z = (data(N, feature) - weight(component, feature)) * ng.exp(-log_scale)
    density = ng.sum(-0.5 * z**2 - log_scale - 0.5 * ng.log(2 * np.pi), over=feature)
    return -ng.logsumexp(density + ng.log_softmax(weight(component)), over=component)


@model
def mixture_of_experts():
    N, feature, expert, out = axes("N feature expert out")
    x = data(N, feature)
    gate = ng.softmax(nn.Affine(axes=expert)(x), over=expert)
    chosen = gate * (ng.argmax(gate, expert) == ng.arange(expert))
    balance = ng.dot(ng.mean(gate, over=N), ng.mean(chosen, over=N))
    return regression(ng.dot(chosen, nn.Affine(axes=[expert, out])(x), over=expert)) + balance


@model
def importance_weighted_autoencoder():
    N, pixel, latent, draw = axes("N pixel latent draw")
    x = data(N, pixel)
    mean, log_scale = nn.Affine(axes=latent)(x), nn.Affine(axes=latent)(x)
    z = ng.normal([draw, N, latent], mean, ng.exp(log_scale))
    decoded = nn.Affine(axes=pixel, keep_axes=[draw, N], activation=ng.sigmoid)(z)
    ratio = ng.sum(z**2 - ((z - mean) / ng.exp(log_scale)) ** 2 - 2 * log_scale, over=latent) / 2
    return -ng.logsumexp(
        -ng.cross_entropy_binary(decoded, x, out_axes=[draw, N]) - ratio, over=draw
    )


@model
def quantised_autoencoder():
    N, pixel, latent, code = axes("N pixel latent code")
    x, book = data(N, pixel), weight(code, latent)
    z = nn.Affine(axes=latent)(x)
    nearest = ng.take(book, ng.argmin(ng.squared_L2(z - book, over=latent), code), code)
    decoded = nn.Affine(axes=pixel)(z + ng.stop_gradient(nearest - z))
    return ng.mean_squared_error(decoded, x) + ng.squared_L2(nearest - z)


@model
def denoising_diffusion():
    N, H, W, level, frequency = axes("N H W level frequency")
    image, t = data(N, H, W), indices(N)
    signal = ng.take(ng.constant([0.9, 0.7, 0.5, 0.2], [level]), t, level)
    noise = ng.normal(image)
    noisy = ng.sqrt(signal) * image + ng.sqrt(1 - signal) * noise
    clock = ng.sin(t * ng.constant([1, 0.5, 0.25, 0.125], [frequency]))
    guess = nn.Affine(axes=[H, W])(noisy) + nn.Affine(axes=[H, W])(clock)
    return ng.mean_squared_error(guess, noise)


@model
def critic_with_a_gradient_penalty():
    N, H, W = axes("N H W")
    real, fake = data(N, H, W), data(N, H, W)
    critic = nn.Sequential([nn.Affine(nout=LENGTH, activation=ng.tanh), nn.Affine(axes=())])
    between = real + ng.uniform([N]) * (fake - real)
    slope = ng.deriv(ng.sum(critic(between), over=N), between)
    return critic(fake) - critic(real) + ng.square(ng.L2_norm(slope) - 1)


@model
def heat_equation():
    place, moment, hidden = axes("place moment hidden")
    x, t = ng.outer(data(place), data(moment))
    h = ng.tanh(ng.dot(x, weight(hidden), over=()) + ng.dot(t, weight(hidden), over=()))
    u = ng.dot(h, weight(hidden))
    u_x, u_t = ng.deriv(ng.sum(u), [x, t])
    return ng.mean(ng.square(u_t - ng.deriv(ng.sum(u_x), x)))


@model
def quantile_q_learning():
    N, observation, action, quantile = axes("N observation action quantile")
    network = nn.Affine(axes=[action, quantile])
    now, later = network(data(N, observation)), ng.stop_gradient(network(data(N, observation)))
    best = ng.take(later, ng.argmax(ng.mean(later, over=quantile), action), action)
    target = ng.rename(data(N) + 0.5 * best, {quantile: "outcome"})
    error = target - ng.take(now, indices(N), action)
    return ng.mean(error * ((ng.arange(quantile) + 0.5) / LENGTH - (error < 0)))


@pytest.mark.parametrize("build", MODELS)
def test_a_correct_model_is_quiet_and_takes_a_step_downhill(build):
    np.random.seed(0)
    cost = build()
    inputs = list(cost.placeholders())
    transformer = allocate_transformer("numpy")
    update = Adam(1e-3, clip_norm=1)(cost)
    step = transformer.computation([ng.mean(cost, out_axes=()), update], *inputs)
    shapes = [[axis.length or LENGTH for axis in x.axes] for x in inputs]
    feeds = [
        np.random.randint(LENGTH, size=shape) if x.dtype == np.int32 else np.random.rand(*shape)
        for x, shape in zip(inputs, shapes, strict=True)
    ]
    before, _ = step(*feeds)
    transformer.rng_reset()  # the same noise again
    after, _ = step(*feeds)
    assert np.isfinite(before) and after < before
