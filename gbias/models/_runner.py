"""The one way in which gbias runs a model: on a twin of it, in a thread of its own."""

from collections.abc import Callable, Mapping
from functools import partial

import torch
from torch import Tensor

from gbias.common import torch_internals, truth_value
from gbias.models._arguments import Batch, is_many_batches, map_batches
from gbias.models._isolation import Aside, Result, is_autocast
from gbias.models._options import Options
from gbias.models._references import weights_of
from gbias.models._replica import Plan, Replica
from gbias.models._sharded import gathered, shards_of
from gbias.models._subject import Model, Subject
from gbias.models._trees import leaves


class Runner(Subject):
    def __init__(self, model: Model, options: Options) -> None:
        super().__init__(model, options)
        self._modes, self._plan, self._has_missed = torch_internals.users_dispatch_modes(), Plan(), False

    def map(
        self,
        work: Callable[[Replica], Result],
        inputs: object,
        progress: bool | None = None,
        is_linked: bool = False,
        then: Callable[[Result], object] | None = None,
    ) -> list[Result]:
        """`work` on a fresh replica for each batch of `inputs`, which may be a single one.

        With `then`, each result is handed to it and none is kept.
        """
        do, results = self.passes(work, is_linked), list[Result]()

        def run(batch: Batch) -> None:
            (then or results.append)(do(batch))

        progress = None if progress is None else truth_value(progress, "progress")
        if is_many_batches(inputs):
            map_batches(run, self.signature, inputs, self.options.kwargs, progress)
        else:
            run(Batch(inputs))
        return results

    def passes(self, work: Callable[[Replica], Result], is_linked: bool = False) -> Callable[[Batch], Result]:
        """Does `work` on a batch. With `is_linked`, gradients reach the model's own weights.

        Sharded weights are gathered now and once, since the ranks may have unequal numbers of batches.
        """
        self.refresh()
        shards = shards_of(self.modules)
        weights = list(weights_of(self.modules.values()))
        devices = {weight.device for weight in weights}
        whole = self._gather(shards, devices, is_linked) if shards else {}
        weight = next((whole.get(id(each), each) for each in weights), None)

        def run(batch: Batch) -> Result:
            used = devices | {leaf.tensor.device for leaf in leaves(batch.inputs)}
            # Mixed precision hands half precision to weights that the twin has in full.
            halves = {torch.get_autocast_dtype(device.type) for device in used if is_autocast(device)}
            halves |= {torch.float16, torch.bfloat16} if whole else set()
            plan = self._plan
            while True:
                aside = Aside(self._modes, used)
                replica = Replica(self, plan, aside, whole, is_linked)
                try:
                    result = aside.run(partial(replica.do, work, batch, weight, halves))
                except Exception as error:
                    plan = replica.next_plan(error)
                else:
                    self._plan = plan
                    return result

        return run

    def _gather(
        self, shards: Mapping[int, Tensor], devices: set[torch.device], is_linked: bool
    ) -> dict[int, Tensor]:
        # A rank that was missed once is not waited for long again.
        patience, self._has_missed = 1.0 if self._has_missed else None, True
        whole = Aside(self._modes, devices).run(partial(gathered, shards, is_linked, patience))
        self._has_missed = False
        return whole
