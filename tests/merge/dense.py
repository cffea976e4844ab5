"""Every method in dense float64, straight from its formulas. It shares no code with the package."""

import numpy as np


def unit(rows):
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


class Dense:
    def __init__(self, tables, weights, *, centre):
        self.words = sorted({word for words, _ in tables for word in words})
        self.has = np.array([np.isin(self.words, words) for words, _ in tables])
        self.weights = np.array(weights, float)
        self.sources = []  # with zero rows for missing words
        for words, vectors in tables:
            rows = unit(vectors.astype(float))
            padded = np.zeros((len(self.words), rows.shape[1]))
            padded[[self.words.index(word) for word in words]] = unit(rows - rows.mean(axis=0)) if centre else rows
            self.sources.append(padded)

    def nearest(self, source, word, among, k):
        others = np.setdiff1d(np.flatnonzero(among), word)
        return others[np.argsort(-self.sources[source][others] @ self.sources[source][word], kind="stable")[:k]]

    def raw_weights(self, k, votes, among):
        """Dense matrices of w and c, with neighbours chosen `among` these words."""
        n = len(self.words)
        w, c = np.zeros((n, n)), np.zeros((n, n))
        for word in range(n):
            designs, targets = [], []
            for source in np.flatnonzero(self.has[:, word]):
                vote = votes[source] if among[word] else 1
                listed = np.isin(np.arange(n), self.nearest(source, word, self.has[source] & among, k))
                c[word] += vote * listed
                designs.append(vote**0.5 * self.sources[source].T * listed)
                targets.append(vote**0.5 * self.sources[source][word])
            used = c[word] > 0
            design = np.vstack(designs)[:, used]
            w[word, used] = np.linalg.solve(design.T @ design + np.eye(used.sum()), design.T @ np.concatenate(targets))
        return w, c

    def lle(self, dim, k, rescale=True):
        w, c = self.raw_weights(k, np.ones(len(self.sources)), self.has.any(axis=0))
        local = np.eye(len(w)) - c * w / (c * w if rescale else w).sum(axis=1, keepdims=True)
        # Islands of words have the eigenvalue 0 too, so the constant vector is made the lowest, which is dropped.
        return unit(np.linalg.eigh(local.T @ local - rescale / len(w))[1][:, 1 : dim + 1])

    def lle_on_landmarks(self, dim, k, is_landmark, rescale=True):
        """The paper's method on the landmarks. Each word is then its image, corrected by its row of W'."""
        ones = np.ones(len(self.sources))
        w, c = (each[is_landmark][:, is_landmark] for each in self.raw_weights(k, ones, is_landmark))
        local = np.eye(len(w)) - c * w / (c * w if rescale else w).sum(axis=1, keepdims=True)
        solved = np.zeros((len(self.words), dim))
        solved[is_landmark] = unit(np.linalg.eigh(local.T @ local - rescale / len(w))[1][:, 1 : dim + 1])
        w, c = self.raw_weights(50, ones, is_landmark)
        rows = 0.25 * (c * w) @ solved
        for number, (has, source) in enumerate(zip(self.has, self.sources, strict=True)):
            gram = source[is_landmark].T @ source[is_landmark]
            gram += 0.1 * np.trace(gram) / len(gram) * np.eye(len(gram))
            linear_map = np.linalg.solve(gram, source.T @ solved)
            for word in np.flatnonzero(has):
                near = self.nearest(number, word, has & is_landmark, 50)
                rows[word] += (source[word] - 0.25 * w[word, near] @ source[near]) @ linear_map
        return rows

    def agreement(self, first, second):
        both = self.has[first] & self.has[second]
        rows = [unit(self.sources[each][both] - self.sources[each][both].mean(axis=0)) for each in (first, second)]
        return np.corrcoef([(each @ each.T)[np.triu_indices(both.sum(), 1)] for each in rows])[0, 1]

    def anchors(self, ridge):
        """m, ω and the sum of B Bᵀ, for sources that are neither noise nor copies."""
        votes = self.weights / self.weights.max()
        m = votes @ self.has
        total = 0
        for vote, has, rows in zip(votes, self.has, self.sources, strict=True):
            diagonal = m**3 * has * vote / m
            centred = rows - diagonal @ rows / diagonal.sum()
            gram = centred.T * diagonal @ centred
            gram += ridge * np.trace(gram) / len(gram) * np.eye(len(gram))
            side = centred * (diagonal / m**1.5)[:, None]
            total += side @ np.linalg.solve(gram, side.T)
        return m, m**3, total

    def gcca(self, dim):
        values, vectors = np.linalg.eigh(self.anchors(0.1)[2])
        return vectors[:, -dim:] * values[-dim:] ** 0.75

    def anchored(self, dim, k):
        votes = self.weights / self.weights.max()
        (m, omega, linear), (w, c) = self.anchors(0.3), self.raw_weights(k, votes, self.has.sum(axis=0) > 1)
        near, identity, root = c * w * m**2, np.eye(len(w)), omega**0.5
        cancelling = abs(near.sum(axis=1)) <= 0.1 * abs(near).sum(axis=1)
        near[cancelling] = (c * m**2)[cancelling]
        near /= near.sum(axis=1, keepdims=True)
        local = root[:, None] * (identity - near) / root
        constant = np.outer(root, root) / omega.sum()
        operator = (local.T @ local + 12 * (identity - linear)) / 13
        values, vectors = np.linalg.eigh((identity - constant) @ operator @ (identity - constant) + 99 * constant)
        rows = unit(vectors[:, :dim] * (1 - values[:dim]) ** 0.85)
        blur = np.minimum(c, 1) / np.minimum(c, 1).sum(axis=1, keepdims=True)
        gain = np.minimum(2, 0.15 * (votes.sum() / m) ** 3) * (self.has.sum(axis=0) > 1)
        return self.placed(unit(rows + gain[:, None] * (near - blur) @ rows), k)

    def placed(self, rows, k):
        rows, several = rows.copy(), self.has.sum(axis=0) > 1
        for number, (has, source) in enumerate(zip(self.has, self.sources, strict=True)):
            gram = source[has & several].T @ source[has & several]
            gram += 0.1 * np.trace(gram) / len(gram) * np.eye(len(gram))
            images = source @ np.linalg.solve(gram, source[several].T @ rows[several])
            for word in np.flatnonzero(has & ~several):
                near = self.nearest(number, word, has & several, k)
                weights = np.linalg.solve(source[near] @ source[near].T + np.eye(k), source[near] @ source[word])
                rows[word] = images[word] + weights @ (rows[near] - images[near])
        return rows

    def conc(self):
        return np.hstack([weight * rows for weight, rows in zip(self.weights, self.sources, strict=True)])

    def avg(self):
        width = max(rows.shape[1] for rows in self.sources)
        padded = [np.pad(rows, ((0, 0), (0, width - rows.shape[1]))) for rows in self.sources]
        return np.tensordot(self.weights, padded, 1)

    def svd(self, dim, power):
        left, singular, _ = np.linalg.svd(self.conc(), full_matrices=False)
        return left[:, :dim] * singular[:dim] ** power

    def one_to_n(self, dim, sources):
        """By alternating least squares with a vanishing penalty, the way that the method is stated."""
        target = np.hstack([weight**0.5 * rows for weight, rows in zip(self.weights, sources, strict=True)])
        meta, penalty = np.random.default_rng(0).standard_normal((len(target), dim)), 0.01 * np.eye(dim)
        for _ in range(5000):
            maps = np.linalg.solve(meta.T @ meta + penalty, meta.T @ target)
            meta = np.linalg.solve(maps @ maps.T + penalty, maps @ target.T).T
        return meta

    def completed(self):
        """Each missing vector as the mean of ridge predictions from the sources that have the word."""
        whole = []
        for target, has in zip(self.sources, self.has, strict=True):
            total = 0
            for rows, known in zip(self.sources, self.has, strict=True):
                gram = rows[has & known].T @ rows[has & known]
                gram += 0.01 * np.trace(gram) / len(gram) * np.eye(len(gram))
                total += rows @ np.linalg.solve(gram, rows.T @ target)
            whole.append(np.where(has[:, None], target, total / self.has.sum(axis=0)[:, None]))
        return whole
