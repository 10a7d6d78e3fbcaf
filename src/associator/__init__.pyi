from .core.coding import Coding as Coding
from .core.errors import DataError as DataError
from .core.errors import DataWarning as DataWarning
from .core.errors import DivergenceError as DivergenceError
from .core.errors import UnseenCuesWarning as UnseenCuesWarning
from .core.settings import History as History
from .core.threads import limit_threads as limit_threads
from .evaluation.accuracy import accuracy as accuracy
from .evaluation.activations import activations as activations
from .evaluation.activations import strongest as strongest
from .evaluation.activations import top_outcomes as top_outcomes
from .evaluation.measures import measures as measures
from .events.collection import Events as Events
from .events.collection import read_events as read_events
from .events.endstates import equilibrium as equilibrium
from .events.endstates import expected as expected
from .events.learning import rescorla_wagner as rescorla_wagner
from .events.learning import widrow_hoff as widrow_hoff
from .io.vectors import read_vectors as read_vectors
from .lexicon.lexicon import Lexicon as Lexicon
from .network import Network as Network
from .network import load as load
from .teaching.chain import chain_rule as chain_rule
from .teaching.experiments import experiment as experiment
from .teaching.step import Step as Step
from .teaching.step import explain as explain

__version__: str
