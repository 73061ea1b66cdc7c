from smalti.graphseg.coseg.sheets import contact_sheet as contact_sheet
from smalti.graphseg.coseg.sheets import overlay as overlay
